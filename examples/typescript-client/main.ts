// Pages through the catalogue and buys one unit in an open sale, with types generated from OpenAPI.
import { randomUUID } from 'node:crypto';
import createClient from 'openapi-fetch';
import type { components, paths } from './schema.js';

type Schemas = components['schemas'];

const client = createClient<paths>({ baseUrl: process.env.BASE_URL ?? 'http://127.0.0.1:8080' });

/** Returns a response's data, or throws its problem. */
function getData<T>(result: { data?: T; error?: Schemas['Problem'] }): T {
  if (result.data === undefined) throw new Error(`${result.error?.code}: ${result.error?.detail}`);
  return result.data;
}

async function listProducts(): Promise<Schemas['Product'][]> {
  const products: Schemas['Product'][] = [];
  let after: Schemas['ProductId'] | undefined;
  do {
    const page = getData(await client.GET('/api/v1/products', { params: { query: { after, limit: 100 } } }));
    products.push(...page.items);
    after = page.next ?? undefined;
  } while (after !== undefined);
  return products;
}

async function signUpAndLogIn(): Promise<string> {
  const body = { username: `buyer-${randomUUID()}`, password: randomUUID() };
  getData(await client.POST('/api/v1/users', { body }));
  return getData(await client.POST('/api/v1/tokens', { body })).token;
}

/** Retries with the same Idempotency-Key, so that a retry cannot place a second order. */
async function purchase(saleId: Schemas['SaleId'], token: string): Promise<Schemas['Order']> {
  const request = {
    params: { path: { id: saleId }, header: { 'Idempotency-Key': randomUUID() } },
    headers: { Authorization: `Bearer ${token}` },
    body: { quantity: 1 },
  };
  const retryableCodes: Schemas['ErrorCode'][] = ['overloaded', 'unavailable', 'rate_limited'];
  for (let attempt = 1; ; attempt++) {
    const result = await client.POST('/api/v1/sales/{id}/purchases', request);
    if (!result.error || !retryableCodes.includes(result.error.code) || attempt === 3) return getData(result);
    const delaySeconds = Number(result.response.headers.get('Retry-After'));
    await new Promise((resolve) => setTimeout(resolve, delaySeconds * 1000));
  }
}

const products = await listProducts();
console.log(`The catalogue has ${products.length} products.`);

const sales = getData(await client.GET('/api/v1/sales', { params: { query: { status: 'open' } } }));
const sale = sales.items[0];
if (!sale) throw new Error('No sale is open.');
const order = await purchase(sale.id, await signUpAndLogIn());
console.log(`Order ${order.id}: ${sale.product_name} for ${order.total_cents} cents, ${order.status}.`);
