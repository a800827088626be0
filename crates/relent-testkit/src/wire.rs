//! The link between an SDK client and a simulator or a real server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient,
    SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_runtime_api::shared::IntoShared;
use aws_smithy_types::byte_stream::ByteStream;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep, timeout};

use crate::format::capacity_used;
use crate::injector::Injector;
use crate::operations::check_name;
use crate::reply::{Handled, Reply, unsupported};
use crate::request::Protocol;
use crate::{Fault, Faults, Limiter, Request, lock};

pub(crate) trait Simulator: Send {
    /// Applies the request, less the entries that its fault withholds.
    fn handle(&mut self, request: &Request, keep_data: bool) -> Handled;
}

/// An `HttpClient` that logs each request and injects faults. Its clones are the same wire.
///
/// ```
/// use relent_testkit::{Fault, Faults, Wire};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let wire = Wire::scripted();
/// wire.inject("ListTables", Faults::script([Fault::ServerError, Fault::reply(200, "{}")]));
/// aws_sdk_dynamodb::Client::new(&wire.sdk_config()).list_tables().send().await?;
/// assert_eq!(wire.requests("ListTables").len(), 2);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Wire {
    far_end: FarEnd,
    began: Instant,
    /// Apart from the state, so that a rule may look at the log.
    faults: Arc<Mutex<HashMap<String, Faults>>>,
    state: Arc<Mutex<State>>,
}

#[derive(Clone)]
enum FarEnd {
    Nothing,
    Simulator(Arc<Mutex<dyn Simulator>>),
    Server(SharedHttpClient, Injector),
}

struct State {
    log: Vec<Request>,
    round_trip: Duration,
    keep_data: bool,
    limiters: HashMap<String, Limiter>,
    /// The share of requests that is slow, and by what factor.
    slow_tail: Option<(f64, f64, Xoshiro256PlusPlus)>,
}

impl Wire {
    /// The fault injector: a wire to a real server, through `http_client`.
    ///
    /// Refused entries are really taken out of the request, so a client that drops them fails a read-back.
    /// That breaks the request's signature, so it suits servers that check none, such as LocalStack.
    pub fn around(http_client: impl HttpClient + 'static) -> Self {
        Self::leading_to(FarEnd::Server(http_client.into_shared(), Injector::default()), Duration::ZERO)
    }

    /// A wire to nothing, for any service: each answer is a fault that you inject, such as [`Fault::Reply`].
    pub fn scripted() -> Self {
        Self::leading_to(FarEnd::Nothing, Duration::ZERO)
    }

    /// A wire to nothing on which every request meets `fault`.
    pub fn failing(fault: Fault) -> Self {
        let wire = Self::scripted();
        wire.inject("*", Faults::always(fault));
        wire
    }

    pub(crate) fn to_simulator(simulator: Arc<Mutex<dyn Simulator>>) -> Self {
        Self::leading_to(FarEnd::Simulator(simulator), Duration::from_millis(10))
    }

    /// Sets the faults of one [operation](Request::operation), or with `"*"` of all that have none of their own.
    ///
    /// # Panics
    ///
    /// Here and wherever an operation is named: if the name looks like a misspelling of one that is simulated.
    #[track_caller]
    pub fn inject(&self, operation: &str, faults: Faults) {
        check_name(operation);
        lock(&self.faults).insert(operation.to_owned(), faults);
    }

    /// Sets the time that the wire adds to each request. Default: 10 ms to a simulator, and otherwise none.
    pub fn set_round_trip(&self, round_trip: Duration) {
        lock(&self.state).round_trip = round_trip;
    }

    /// Makes a random `share` of the replies take `factor` times the round trip.
    pub fn set_slow_tail(&self, share: f64, factor: f64, seed: u64) {
        lock(&self.state).slow_tail =
            Some((share, factor.clamp(1.0, 1e6), Xoshiro256PlusPlus::seed_from_u64(seed)));
    }

    /// Throttles one [operation](Request::operation) as its requests arrive, after any fault that is injected.
    #[track_caller]
    pub fn limit(&self, operation: &str, limiter: Limiter) {
        check_name(operation);
        lock(&self.state).limiters.insert(operation.to_owned(), limiter);
    }

    /// With `false`, the log keeps no bodies and a simulator stores nothing, for long runs.
    pub fn keep_data(&self, keep: bool) {
        lock(&self.state).keep_data = keep;
    }

    /// The requests of one operation so far, or with `"*"` of all, in the order sent.
    #[track_caller]
    pub fn requests(&self, operation: &str) -> Vec<Request> {
        check_name(operation);
        let matches = |request: &&Request| operation == "*" || request.operation() == operation;
        lock(&self.state).log.iter().filter(matches).cloned().collect()
    }

    fn leading_to(far_end: FarEnd, round_trip: Duration) -> Self {
        let state =
            State { log: Vec::new(), round_trip, keep_data: true, limiters: HashMap::new(), slow_tail: None };
        Self { far_end, began: Instant::now(), faults: Arc::default(), state: Arc::new(Mutex::new(state)) }
    }

    /// Adds what the operation's limiter throttles to the request's fault.
    fn apply_limits(&self, request: &mut Request, logged_at: usize) {
        let State { limiters, log, .. } = &mut *lock(&self.state);
        let (Some(limiter), Fault::None | Fault::RefuseEntries(_)) =
            (limiters.get_mut(request.operation()), &request.fault)
        else {
            return;
        };
        let used = capacity_used(request, &limiter.key_attribute);
        let (passed, mut refused): (Vec<usize>, Vec<usize>) =
            (0..used.len()).partition(|at| !request.fault.withholds(*at));
        let throttled =
            limiter.throttle(self.began.elapsed(), &passed.iter().map(|at| used[*at]).collect::<Vec<_>>());
        if throttled.is_empty() {
            return;
        }
        refused.extend(throttled.into_iter().map(|at| passed[at]));
        refused.sort_unstable();
        // DynamoDB answers with an error if it takes nothing.
        let is_whole = refused.len() == used.len()
            && (request.protocol == Protocol::DynamoDb || request.entry_count() == 0);
        request.fault = if is_whole { Fault::Throttle } else { Fault::RefuseEntries(refused) };
        log[logged_at].fault = request.fault.clone();
    }

    fn time_back(&self) -> Duration {
        let State { round_trip, slow_tail, .. } = &mut *lock(&self.state);
        let factor = slow_tail
            .as_mut()
            .and_then(|(share, factor, rng)| (rng.random::<f64>() < *share).then_some(*factor));
        factor.map_or(*round_trip / 2, |factor| round_trip.mul_f64(factor - 0.5))
    }

    /// Logs the request with its fault, and returns its place in the log.
    fn log(&self, request: &mut Request) -> usize {
        let mut faults = lock(&self.faults);
        let name = if faults.contains_key(request.operation()) { request.operation() } else { "*" };
        if let Some(faults) = faults.get_mut(name) {
            request.fault = faults.0(request);
        }
        let mut state = lock(&self.state);
        let logged = if state.keep_data { request.clone() } else { request.without_body() };
        state.log.push(logged);
        state.log.len() - 1
    }
}

impl HttpClient for Wire {
    fn http_connector(
        &self,
        settings: &HttpConnectorSettings,
        components: &RuntimeComponents,
    ) -> SharedHttpConnector {
        let server = match &self.far_end {
            FarEnd::Server(client, _) => Some(client.http_connector(settings, components)),
            _ => None,
        };
        SharedHttpConnector::new(Connection {
            wire: self.clone(),
            server,
            read_timeout: settings.read_timeout(),
        })
    }
}

impl fmt::Debug for Wire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Wire")
    }
}

#[derive(Debug, Clone)]
struct Connection {
    wire: Wire,
    server: Option<SharedHttpConnector>,
    read_timeout: Option<Duration>,
}

impl HttpConnector for Connection {
    fn call(&self, http: HttpRequest) -> HttpConnectorFuture {
        let mut request = Request::parse(&http, self.wire.began.elapsed());
        let logged_at = self.wire.log(&mut request);
        let exchange = self.clone().exchange(http, request, logged_at);
        match self.read_timeout {
            Some(limit) => HttpConnectorFuture::new(async move {
                timeout(limit, exchange).await.map_err(|elapsed| ConnectorError::timeout(elapsed.into()))?
            }),
            None => HttpConnectorFuture::new(exchange),
        }
    }
}

impl Connection {
    async fn exchange(
        self,
        http: HttpRequest,
        mut request: Request,
        logged_at: usize,
    ) -> Result<HttpResponse, ConnectorError> {
        let broken = |kind: io::ErrorKind| Err(ConnectorError::io(Box::new(io::Error::from(kind))));
        // Read the body as a socket would, or the SDK takes a slow reply for a stalled upload.
        if let Some(body) = http.body().try_clone() {
            ByteStream::new(body).collect().await.map_err(|error| ConnectorError::io(error.into()))?;
        }
        let time_there = lock(&self.wire.state).round_trip / 2;
        wait(time_there).await;
        self.wire.apply_limits(&mut request, logged_at);
        let time_back = self.wire.time_back();
        let reply = match request.fault.clone() {
            Fault::Throttle => Ok(Reply::throttle(request.protocol)),
            Fault::ServerError => Ok(Reply::error(request.protocol, 500, "InternalServerError")),
            Fault::Error(status, code) => Ok(Reply::error(request.protocol, status, &code)),
            Fault::Reply { status, headers, body } => Ok(Reply { headers, ..Reply::new(status, body) }),
            Fault::RefuseConnection => broken(io::ErrorKind::ConnectionRefused),
            Fault::Hang => std::future::pending().await,
            Fault::LoseReply => {
                self.deliver(http, &request, logged_at).await.and(broken(io::ErrorKind::ConnectionReset))
            }
            Fault::ApplyLate(delay) => {
                tokio::spawn(async move {
                    sleep(delay).await;
                    self.deliver(http, &request, logged_at).await.map(drop)
                });
                broken(io::ErrorKind::ConnectionReset)
            }
            _ => self.deliver(http, &request, logged_at).await,
        };
        wait(time_back + reply.as_ref().map_or(Duration::ZERO, |reply| reply.delay)).await;
        reply?.into_http()
    }

    async fn deliver(
        &self,
        http: HttpRequest,
        request: &Request,
        logged_at: usize,
    ) -> Result<Reply, ConnectorError> {
        let keep_data = lock(&self.wire.state).keep_data;
        let mut reply = match (&self.wire.far_end, &self.server) {
            (FarEnd::Server(_, injector), Some(server)) => injector.forward(server, http, request).await?,
            (FarEnd::Simulator(simulator), _) => {
                lock(simulator).handle(request, keep_data).unwrap_or_else(|error| *error)
            }
            _ => *unsupported(request.protocol, request.operation()),
        };
        lock(&self.wire.state).log[logged_at].applied = std::mem::take(&mut reply.applied);
        Ok(reply)
    }
}

/// Even a sleep of nothing lasts until the timer's next tick.
async fn wait(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}
