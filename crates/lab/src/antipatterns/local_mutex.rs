//! Antipattern: protecting read-then-write with an in-process mutex, like Java's `synchronized`.
//!
//! It is correct on one instance. With two, each process locks its own mutex and updates are lost.

use anyhow::Result;
use flashmart_domain::Outcome;
use tokio::sync::Mutex;

use super::{
    context::{OrderContext, PurchaseAttempt},
    read_then_write,
};

static PROCESS_MUTEX: Mutex<()> = Mutex::const_new(());

pub async fn place_order(context: &OrderContext, purchase: &PurchaseAttempt) -> Result<Outcome> {
    let _guard = PROCESS_MUTEX.lock().await;
    read_then_write::place_order(context, purchase).await
}
