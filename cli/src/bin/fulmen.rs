fn main() -> std::process::ExitCode {
    fulmen::main()
}
