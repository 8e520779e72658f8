fn main() -> std::process::ExitCode {
    pgshoal::main()
}
