from replay_runner.cli.main import replay

replay()
