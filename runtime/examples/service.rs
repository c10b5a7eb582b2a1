//! An axum service that fans out to 8 downstreams under one deadline, sheds load with 503, serves
//! Prometheus metrics and drains on SIGTERM. `main` starts the downstreams and tries all of that.
//!
//! `cargo run --example service --features json,metrics`

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::future::try_join_all;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ringfetch::{Client, ErrorKind, PoolMetrics, StatusCode};
use rustix::process::{Signal, getpid, kill_process};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

type Result<T, E = Box<dyn Error + Send + Sync>> = std::result::Result<T, E>;

const DOWNSTREAMS: usize = 8;
/// Far lower than a real service's, so that three requests fill the pool and its queue.
const MAX_PER_ROUTE: usize = 2;
const MAX_WAITERS_PER_ROUTE: usize = 1;
const PATIENCE: Duration = Duration::from_secs(30);

struct App {
    client: Client,
    downstreams: Vec<String>,
    metrics: PoolMetrics,
    prometheus: PrometheusHandle,
}

/// Adds up the downstreams' prices. The first failure drops, and so cancels, the other requests.
async fn total(
    State(app): State<Arc<App>>,
    Path(deadline_ms): Path<u64>,
) -> Result<Json<usize>, (StatusCode, String)> {
    let deadline = Duration::from_millis(deadline_ms);
    let prices = app.downstreams.iter().map(async |url| {
        let response = app.client.get(url).timeout(deadline).send().await?;
        response.error_for_status()?.json::<usize>()
    });
    let prices = try_join_all(prices).await.map_err(|error| {
        let status = match error.kind() {
            ErrorKind::Rejected | ErrorKind::Overloaded | ErrorKind::LeaseTimeout => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            ErrorKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::BAD_GATEWAY,
        };
        (status, error.to_string())
    })?;
    Ok(Json(prices.iter().sum()))
}

async fn metrics(State(app): State<Arc<App>>) -> String {
    app.metrics.record(&app.client.stats());
    app.prometheus.render()
}

async fn serve(listener: TcpListener, downstreams: Vec<String>) -> Result<()> {
    let client = Client::builder()
        .max_per_route(MAX_PER_ROUTE)
        .max_waiters_per_route(MAX_WAITERS_PER_ROUTE)
        .lease_timeout(PATIENCE)
        .no_proxy()
        .build()?;
    let app = App {
        client: client.clone(),
        metrics: downstreams.iter().try_fold(PoolMetrics::new("prices"), PoolMetrics::route)?,
        prometheus: PrometheusBuilder::new().install_recorder()?,
        downstreams,
    };
    let router = Router::new()
        .route("/total/{deadline_ms}", get(total))
        .route("/metrics", get(metrics))
        .with_state(Arc::new(app));

    let mut sigterm = unix::signal(SignalKind::terminate())?;
    let terminated = async move { sigterm.recv().await.unwrap_or_default() };
    axum::serve(listener, router).with_graceful_shutdown(terminated).await?;
    // `shutdown` blocks, so it stays off tokio's workers.
    let report = spawn_blocking(move || client.shutdown(Duration::from_secs(5))).await?;
    println!("drained: {report:?}");
    Ok(())
}

/// Starts a downstream that gives its price whenever `open` is true.
async fn start_downstream(price: usize, open: watch::Receiver<bool>) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let answer = move || {
        let mut open = open.clone();
        async move { open.wait_for(|&open| open).await.map(|_| Json(price)).map_err(drop) }
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/", get(answer))).into_future());
    Ok(url)
}

async fn until(mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    while !holds().await? {
        sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

async fn try_it_out() -> Result<()> {
    let (open, is_open) = watch::channel(true);
    let prices = (1..=DOWNSTREAMS).map(|price| start_downstream(price, is_open.clone()));
    let downstreams = try_join_all(prices).await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let service = tokio::spawn(serve(listener, downstreams));

    let user = Client::builder().no_proxy().build()?;
    let ask = |path: &str| user.get(format!("http://{address}{path}")).send();
    let shows = async |series: &str, value: usize| {
        let line = format!("ringfetch_{series} {value}");
        until(async || Ok(ask("/metrics").await?.text().lines().any(|shown| shown == line))).await
    };
    let leased = r#"connections{client="prices",state="leased"}"#;

    assert_eq!(ask("/total/30000").await?.json::<usize>()?, 36);
    println!("200: the sum of {DOWNSTREAMS} prices");

    open.send(false)?;
    let late = ask("/total/50").await?;
    println!("{}: {}", late.status(), late.text());
    assert_eq!(late.status(), StatusCode::GATEWAY_TIMEOUT);
    shows(leased, 0).await?;

    let admitted = (0..MAX_PER_ROUTE + MAX_WAITERS_PER_ROUTE).map(|_| ask("/total/30000"));
    let admitted: Vec<_> = admitted.map(tokio::spawn).collect();
    shows(leased, DOWNSTREAMS * MAX_PER_ROUTE).await?;
    shows(r#"waiters{client="prices"}"#, DOWNSTREAMS * MAX_WAITERS_PER_ROUTE).await?;
    let shed = ask("/total/30000").await?;
    println!("{}: {}", shed.status(), shed.text());
    assert_eq!(shed.status(), StatusCode::SERVICE_UNAVAILABLE);

    // The service stops listening, and still answers the requests that it had admitted.
    kill_process(getpid(), Signal::TERM)?;
    until(async || Ok(TcpStream::connect(address).await.is_err())).await?;
    open.send(true)?;
    for request in admitted {
        assert_eq!(request.await??.json::<usize>()?, 36);
    }
    service.await?
}

#[tokio::main]
async fn main() -> Result<()> {
    timeout(2 * PATIENCE, try_it_out()).await?
}
