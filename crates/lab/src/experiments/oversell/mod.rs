//! Overselling: three stock deduction antipatterns, compared with the service's four strategies.

mod last_unit;

use anyhow::Result;
use flashmart_domain::Strategy;
use futures_util::future::try_join_all;

use super::{
    Experiment, ExperimentResult, Metric, Parameters,
    purchase_burst::{PurchaseBurst, count_orders},
    unit,
};
use crate::{
    antipatterns::{self, Antipattern},
    harness::{EnvironmentOptions, Instance, TestEnvironment},
    text::Text,
};

pub static EXPERIMENT: Experiment = Experiment {
    name: "oversell",
    title: Text::new("Overselling", "超卖"),
    question: Text::new(
        "1,000 buyers compete for 200 units. How many orders are created?",
        "1,000 个买家抢购 200 件商品，最终生成多少笔订单？",
    ),
    method: Text::new(
        "Each buyer sends one purchase to one of two instances, and the orders are then counted \
         in MySQL. The first four variants replace the purchase route with common tutorial code; \
         the last four are the service's strategies. The diagrams show a forced race for the last \
         unit: a proxy delays one instance's UPDATE while the other instance handles a purchase.",
        "每个买家向两个实例之一下单一次，然后在 MySQL 中统计订单数。\
         前四种方案用常见的教程代码替换抢购接口，后四种是服务自身的策略。\
         时序图为强制重现的最后一件库存的竞态：代理延迟一个实例的 UPDATE，\
         同时由另一个实例处理下单。",
    ),
    run: |parameters| Box::pin(run(parameters)),
};

const BUYER_COUNT: usize = 1000;
const STOCK: u64 = 200;

const ORDERS: Metric =
    Metric::charted(Text::new("Orders for a stock of 200", "库存为 200 时的订单数"), unit::ORDERS);
const THROUGHPUT: Metric = Metric::charted(Text::new("Throughput", "吞吐量"), unit::PER_SECOND);
const RETRIES: Metric = Metric::table_only(Text::new("Retries", "重试次数"), unit::COUNT);
const ERRORS: Metric = Metric::table_only(Text::new("Errors", "错误"), unit::COUNT);

const READ_THEN_WRITE: Text = Text::new("Read, then write", "先读后写");
const MUTEX_ONE_INSTANCE: Text = Text::new("Local mutex, 1 instance", "进程内锁，1 个实例");
const MUTEX_TWO_INSTANCES: Text = Text::new("Local mutex, 2 instances", "进程内锁，2 个实例");
const WATCH_MULTI: Text = Text::untranslated("WATCH / MULTI");

async fn run(parameters: Parameters) -> Result<ExperimentResult> {
    let environment = TestEnvironment::start(EnvironmentOptions::default()).await?;
    let mut runner = Runner {
        buyers: environment.issue_buyer_tokens(BUYER_COUNT).await?,
        environment: &environment,
        clients: parameters.clients,
        result: ExperimentResult::default(),
    };
    runner.run_read_then_write().await?;
    runner.run_local_mutex().await?;
    runner.run_watch_multi().await?;
    runner.run_strategies().await?;
    Ok(runner.result)
}

struct Runner<'a> {
    environment: &'a TestEnvironment,
    buyers: Vec<String>,
    clients: usize,
    result: ExperimentResult,
}

/// The state of a sale in MySQL after a burst.
struct SaleResult {
    orders: u64,
    /// Every unit was sold once with a 201 response, and every other request got `sold_out`.
    is_exact: bool,
}

impl Runner<'_> {
    async fn run_read_then_write(&mut self) -> Result<()> {
        let antipattern = Some(Antipattern::ReadThenWrite);
        let instances = self.start_two_instances(antipattern).await?;
        let sold = self.run_burst(&READ_THEN_WRITE, &instances, Strategy::Sql).await?;
        let title = Text::new("The last unit: read, then write", "最后一件：先读后写");
        let (race, orders) =
            last_unit::force_race(self.environment, antipattern, &instances[0], title).await?;
        self.result.add_race(race);
        self.result.expect(
            Text::new(
                "Read-then-write oversells, both under load and in the forced race.",
                "先读后写在并发负载下和强制重现的竞态中都会超卖。",
            ),
            sold.orders > STOCK && orders == 2,
        );
        Ok(())
    }

    async fn run_local_mutex(&mut self) -> Result<()> {
        let instances = self.start_two_instances(Some(Antipattern::LocalMutex)).await?;
        let on_one = self.run_burst(&MUTEX_ONE_INSTANCE, &instances[..1], Strategy::Sql).await?;
        let on_two = self.run_burst(&MUTEX_TWO_INSTANCES, &instances, Strategy::Sql).await?;
        self.result.expect(
            Text::new(
                "An in-process mutex is correct on one instance, and oversells on two.",
                "进程内锁在单实例下不超卖，在两个实例下超卖。",
            ),
            on_one.is_exact && on_two.orders > STOCK,
        );
        Ok(())
    }

    async fn run_watch_multi(&mut self) -> Result<()> {
        let instances = self.start_two_instances(Some(Antipattern::WatchMulti)).await?;
        let sold = self.run_burst(&WATCH_MULTI, &instances, Strategy::Sql).await?;
        let redis = self.environment.redis.find_primary().await;
        let retry_count: u64 = redis.command(&["GET", antipatterns::RETRY_COUNT_KEY]).await?;
        self.result.record(&WATCH_MULTI, &RETRIES, retry_count as f64);
        self.result.expect(
            Text::new(
                "WATCH/MULTI does not oversell, but causes retries.",
                "WATCH/MULTI 不超卖，但会导致重试。",
            ),
            sold.is_exact && retry_count > 0,
        );
        Ok(())
    }

    async fn run_strategies(&mut self) -> Result<()> {
        let instances = self.start_two_instances(None).await?;
        for strategy in [Strategy::Sql, Strategy::Lock, Strategy::Lua, Strategy::Batch] {
            let name = strategy.as_str();
            let variant = Text::owned(format!("Strategy {name}"), format!("{name} 策略"));
            let sold = self.run_burst(&variant, &instances, strategy).await?;
            self.result.expect(
                Text::owned(
                    format!("The {name} strategy sells every unit exactly once."),
                    format!("{name} 策略把每件商品恰好卖出一次。"),
                ),
                sold.is_exact,
            );
        }
        let title = Text::new("The last unit: with the row lock", "最后一件：加上行锁");
        let (race, orders) =
            last_unit::force_race(self.environment, None, &instances[0], title).await?;
        self.result.add_race(race);
        self.result.expect(
            Text::new(
                "With the row lock, the forced race creates one order.",
                "加上行锁后，强制重现的竞态只生成一笔订单。",
            ),
            orders == 1,
        );
        Ok(())
    }

    async fn start_two_instances(&self, antipattern: Option<Antipattern>) -> Result<Vec<Instance>> {
        try_join_all(
            (0..2).map(|_| self.environment.instance_builder().antipattern(antipattern).start()),
        )
        .await
    }

    /// An instance with an antipattern ignores `strategy`.
    async fn run_burst(
        &mut self,
        variant: &Text,
        targets: &[Instance],
        strategy: Strategy,
    ) -> Result<SaleResult> {
        let instances: Vec<_> = targets.iter().map(|instance| instance.address).collect();
        let burst = PurchaseBurst {
            instances: &instances,
            sale: targets[0].api.open_sale(STOCK, 1, strategy).await?,
            clients: self.clients,
        };
        let responses = burst.run(&self.buyers, |_| {}).await?;
        let orders = count_orders(self.environment, burst.sale).await?;
        self.result.record(variant, &ORDERS, orders as f64);
        self.result.record(variant, &THROUGHPUT, responses.stats.throughput());
        self.result.record(variant, &ERRORS, responses.error_count() as f64);
        let acknowledged = responses.acknowledged.len() as u64;
        Ok(SaleResult {
            orders,
            is_exact: orders == STOCK && acknowledged == STOCK && responses.error_count() == 0,
        })
    }
}
