fn main() -> std::process::ExitCode {
    tallyd::main()
}
