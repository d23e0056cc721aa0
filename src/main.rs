fn main() -> std::process::ExitCode {
    replace_node::run()
}
