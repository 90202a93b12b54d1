//! Protection against slow clients, which leave responses unread or requests unfinished.
//!
//! actix has no write timeout, and limits its buffers only per connection. So each socket is
//! wrapped: a blocked write times out, and connections that hold more than a few KiB draw on a
//! shared memory budget. A connection that would exceed the budget is closed.

use std::{
    collections::HashMap,
    io,
    net::IpAddr,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep},
};

use super::page::MAX_PAGE_BYTES;

/// The maximum time for a client to accept one buffer of a response.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// The maximum time that a client may keep sending without getting a response. actix times only the
/// first request's headers, and drains an unread chunked body without a timeout.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(20);
/// A request up to this size does not draw on the budget.
const FREE_REQUEST_BYTES: usize = 8 << 10;
/// What a connection may hold while its write is blocked: a page, and actix's write buffer.
const BLOCKED_WRITE_BYTES: usize = MAX_PAGE_BYTES + (64 << 10);
const MAX_BYTES_PER_ADDRESS: usize = 48 << 20;
const MAX_TOTAL_BYTES: usize = 96 << 20;

/// The memory that slow connections hold, in total and by peer address.
#[derive(Default)]
pub struct BufferBudget(Mutex<BudgetUsage>);

#[derive(Default)]
struct BudgetUsage {
    total_bytes: usize,
    bytes_by_address: HashMap<IpAddr, usize>,
}

impl BufferBudget {
    fn try_reserve(&self, address: IpAddr, bytes: usize) -> bool {
        let mut usage = self.0.lock();
        let address_bytes = usage.bytes_by_address.get(&address).unwrap_or(&0) + bytes;
        if address_bytes > MAX_BYTES_PER_ADDRESS || usage.total_bytes + bytes > MAX_TOTAL_BYTES {
            return false;
        }
        usage.total_bytes += bytes;
        usage.bytes_by_address.insert(address, address_bytes);
        true
    }

    fn release(&self, address: IpAddr, bytes: usize) {
        let mut usage = self.0.lock();
        usage.total_bytes -= bytes;
        match usage.bytes_by_address.get_mut(&address) {
            Some(address_bytes) if *address_bytes > bytes => *address_bytes -= bytes,
            _ => drop(usage.bytes_by_address.remove(&address)),
        }
    }
}

/// Exempts a connection's reads from the budget, for a handler that bounds their memory itself.
#[derive(Clone, Default)]
pub struct BudgetExemption(Arc<AtomicBool>);

impl BudgetExemption {
    /// The exemption lasts until the guard is dropped.
    pub fn enable(&self) -> ExemptionGuard<'_> {
        self.0.store(true, Ordering::Relaxed);
        ExemptionGuard(&self.0)
    }
}

pub struct ExemptionGuard<'a>(&'a AtomicBool);

impl Drop for ExemptionGuard<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// A client's socket, with a write timeout and a memory budget.
pub struct LimitedStream {
    stream: TcpStream,
    peer: IpAddr,
    budget: Arc<BufferBudget>,
    pub exemption: BudgetExemption,
    /// Received since the last write.
    request_bytes: usize,
    /// When the first of `request_bytes` was received.
    request_started_at: Instant,
    reserved_bytes: usize,
    /// Set from the first blocked write until the buffer is flushed.
    write_timer: Option<Pin<Box<Sleep>>>,
}

impl LimitedStream {
    pub fn new(stream: TcpStream, peer: IpAddr, budget: Arc<BufferBudget>) -> Self {
        Self {
            stream,
            peer,
            budget,
            exemption: BudgetExemption::default(),
            request_bytes: 0,
            request_started_at: Instant::now(),
            reserved_bytes: 0,
            write_timer: None,
        }
    }

    fn reserve(&mut self, bytes: usize) -> io::Result<()> {
        if !self.budget.try_reserve(self.peer, bytes) {
            return Err(self.abort("memory", io::ErrorKind::OutOfMemory));
        }
        self.reserved_bytes += bytes;
        Ok(())
    }

    fn release_all(&mut self) {
        if self.reserved_bytes > 0 {
            self.budget.release(self.peer, std::mem::take(&mut self.reserved_bytes));
        }
    }

    /// Makes the close a reset, so that the kernel discards the unsent data too.
    fn abort(&self, reason: &'static str, kind: io::ErrorKind) -> io::Error {
        metrics::counter!("flashmart_http_slow_clients_total", "reason" => reason).increment(1);
        self.stream.set_zero_linger().ok();
        kind.into()
    }
}

impl AsyncRead for LimitedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled_before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let read_bytes = buffer.filled().len() - filled_before;
        let is_exempt = self.exemption.0.load(Ordering::Relaxed);
        if self.request_bytes == 0 || is_exempt {
            self.request_started_at = Instant::now();
        } else if read_bytes > 0 && self.request_started_at.elapsed() > RECEIVE_TIMEOUT {
            return Poll::Ready(Err(self.abort("receive_timeout", io::ErrorKind::TimedOut)));
        }
        self.request_bytes += read_bytes;
        if self.request_bytes > FREE_REQUEST_BYTES && !is_exempt {
            // A buffer doubles when it grows.
            self.reserve(2 * read_bytes)?;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for LimitedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(result) = Pin::new(&mut self.stream).poll_write(context, buffer) {
            self.request_bytes = 0;
            return Poll::Ready(result);
        }
        if self.write_timer.is_none() {
            self.reserve(BLOCKED_WRITE_BYTES)?;
        }
        let timer = self.write_timer.get_or_insert_with(|| Box::pin(sleep(WRITE_TIMEOUT)));
        ready!(timer.as_mut().poll(context));
        Poll::Ready(Err(self.abort("write_timeout", io::ErrorKind::TimedOut)))
    }

    /// actix calls this when its write buffer is empty, whether or not it wrote anything.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write_timer = None;
        if self.request_bytes <= FREE_REQUEST_BYTES {
            self.release_all();
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl Drop for LimitedStream {
    fn drop(&mut self) {
        self.release_all();
    }
}
