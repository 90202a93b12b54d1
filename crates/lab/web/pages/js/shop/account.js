// Login, sign-up and logout.

import { getElement, getInput, onActivate } from '../dom.js';
import { callShop, session } from './api.js';

/** @param {import('../console-api.js').Setup['buyer']} buyer the demo's credentials, used to prefill the form */
export function initAccount(buyer) {
  const form = getElement('log-in');
  const [username, password] = [getInput(form, 'username'), getInput(form, 'password')];
  username.value = buyer.username;
  password.value = buyer.password;

  onActivate(form, async (event) => {
    const body = { username: username.value, password: password.value };
    const isNew = event instanceof SubmitEvent && event.submitter?.getAttribute('name') === 'sign-up';
    if (isNew) await callShop('POST', '/users', { body });
    session.token = (await callShop('POST', '/tokens', { body })).token;
  });
  onActivate(getElement('log-out'), () => (session.token = null));

  addEventListener('session', async () => {
    form.hidden = session.token !== null;
    getElement('account').hidden = !form.hidden;
    const me = session.token && (await callShop('GET', '/me').catch(() => null));
    getElement('username').textContent = me?.username ?? '';
  });
}
