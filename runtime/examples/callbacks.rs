//! Requests whose outcomes go to handlers, each with the context that it was sent with.
//!
//! `cargo run --example callbacks`

mod support;

use std::error::Error;
use std::sync::mpsc;
use std::time::Duration;

use ringfetch::{Client, Outcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct OrderId(usize);

fn main() -> Result<(), Box<dyn Error>> {
    let server = support::start_server()?;
    let client = Client::builder().no_proxy().build()?;
    let (report, reports) = mpsc::channel();

    let urls = [format!("{server}/10"), "no-scheme".to_owned(), format!("{server}/30")];
    for (id, url) in urls.into_iter().enumerate() {
        let report = report.clone();
        // The handler runs exactly once, and never on a shard, so it may block.
        client.get(url).context(OrderId(id)).send_with(move |outcome| {
            let entry = match outcome {
                Outcome::Completed(response) => {
                    (response.context::<OrderId>().copied(), Some(response.body().len()))
                }
                Outcome::Failed(error) | Outcome::Cancelled(error) => {
                    println!("{:?} failed: {error}", error.context::<OrderId>());
                    (error.context::<OrderId>().copied(), None)
                }
            };
            report.send(entry).expect("main is listening");
        });
    }
    drop(report);

    let mut sizes: Vec<_> = reports.iter().collect();
    sizes.sort();
    println!("{sizes:?}");
    let order = |id| Some(OrderId(id));
    assert_eq!(sizes, [(order(0), Some(10)), (order(1), None), (order(2), Some(30))]);
    client.shutdown(Duration::from_secs(5));
    Ok(())
}
