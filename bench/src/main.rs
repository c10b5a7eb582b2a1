//! The `ringfetch` binary.

fn main() -> std::process::ExitCode {
    ringfetch_bench::run()
}
