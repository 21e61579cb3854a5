fn main() -> std::process::ExitCode {
    fulmen::executor_main()
}
