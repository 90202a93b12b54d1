//! Copies one connection's bytes in both directions, applying faults and triggers.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::Controls;
use super::fault::{Fault, Preamble};
use super::trigger::{Action, FaultTrigger};

const CHUNK_BYTES: usize = 64 * 1024;
/// The channel capacity. A full channel applies backpressure, like a full TCP window.
const MAX_BUFFERED_CHUNKS: usize = 256;

/// One read. An empty one is the end of the stream, which faults delay like any other chunk.
struct Chunk {
    bytes: Vec<u8>,
    read_at: Instant,
}

struct Relay {
    controls: Arc<Controls>,
    preamble: watch::Sender<Preamble>,
    reply_trigger: Mutex<Option<Arc<FaultTrigger>>>,
}

/// Relays until either side closes or the connection is cut.
pub(super) async fn run(
    mut client: TcpStream,
    port: u16,
    controls: Arc<Controls>,
) -> io::Result<()> {
    let relay = Relay {
        controls,
        preamble: watch::Sender::new(Preamble::new()),
        reply_trigger: Mutex::default(),
    };
    if relay.current_fault() == Some(Fault::Cut) {
        return Ok(());
    }
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let (request_sender, requests) = mpsc::channel(MAX_BUFFERED_CHUNKS);
    let (reply_sender, replies) = mpsc::channel(MAX_BUFFERED_CHUNKS);
    let forwarding = async {
        tokio::select! {
            result = relay.forward_requests(requests, to_server) => result,
            result = relay.forward_replies(replies, to_client) => result,
            () = relay.wait_for_fault(|fault| fault == Some(Fault::Cut)) => Ok(()),
        }
    };
    // The readers stop when their streams end, and what they have read is still to be forwarded.
    let reading = async {
        tokio::join!(
            read_chunks(from_client, request_sender),
            read_chunks(from_server, reply_sender)
        );
        std::future::pending().await
    };
    tokio::select! {
        result = forwarding => result,
        never = reading => never,
    }
}

async fn read_chunks(mut socket: ReadHalf<'_>, chunks: mpsc::Sender<Chunk>) {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let length = socket.read(&mut buffer).await.unwrap_or(0);
        let chunk = Chunk { bytes: buffer[..length].to_vec(), read_at: Instant::now() };
        if chunks.send(chunk).await.is_err() || length == 0 {
            return;
        }
    }
}

impl Relay {
    async fn forward_requests(
        &self,
        mut requests: mpsc::Receiver<Chunk>,
        mut server: WriteHalf<'_>,
    ) -> io::Result<()> {
        while let Some(request) = requests.recv().await {
            self.preamble.send_if_modified(|preamble| preamble.extend(&request.bytes));
            self.apply_faults(&request).await;
            let trigger = self.controls.triggers.inspect(&request.bytes);
            if let Some(trigger) =
                trigger.as_ref().filter(|trigger| trigger.action == Action::HoldRequest)
            {
                trigger.fired.cancel();
                trigger.released.cancelled().await;
            }
            server.write_all(&request.bytes).await?;
            // Both directions run in one task, so the reply cannot be forwarded before this.
            if let Some(trigger) = trigger.filter(|trigger| trigger.action != Action::HoldRequest) {
                *self.reply_trigger.lock() = Some(trigger);
            }
        }
        Ok(())
    }

    async fn forward_replies(
        &self,
        mut replies: mpsc::Receiver<Chunk>,
        mut client: WriteHalf<'_>,
    ) -> io::Result<()> {
        while let Some(reply) = replies.recv().await {
            let trigger = self.reply_trigger.lock().take();
            if let Some(trigger) = trigger {
                trigger.fired.cancel();
                if trigger.action == Action::LoseReply {
                    break;
                }
                trigger.released.cancelled().await;
            }
            self.apply_faults(&reply).await;
            client.write_all(&reply.bytes).await?;
        }
        Ok(())
    }

    /// Waits until no delay or freeze holds back `chunk`.
    async fn apply_faults(&self, chunk: &Chunk) {
        if let Some(Fault::Delay(latency)) = self.current_fault() {
            sleep_until(chunk.read_at + latency).await;
        }
        self.wait_for_fault(|fault| fault < Some(Fault::Freeze)).await;
    }

    async fn wait_for_fault(&self, predicate: impl Fn(Option<Fault>) -> bool) {
        let mut faults = self.controls.faults.subscribe();
        let mut preamble = self.preamble.subscribe();
        while !predicate(self.current_fault()) {
            tokio::select! {
                _ = faults.changed() => {}
                _ = preamble.changed() => {}
            }
        }
    }

    fn current_fault(&self) -> Option<Fault> {
        self.controls.faults.borrow().find_for(&self.preamble.borrow())
    }
}
