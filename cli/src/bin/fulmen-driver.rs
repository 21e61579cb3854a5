fn main() -> std::process::ExitCode {
    fulmen::driver_main()
}
