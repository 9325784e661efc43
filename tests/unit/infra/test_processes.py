from wattsift.infra.processes import read_log_tail


def test_log_tail_omits_java_stack_frames(tmp_path):
    log_path = tmp_path / "kafka.log"
    log_path.write_text("BindException: Address already in use\n" + "\tat a.frame()\n" * 40)
    assert read_log_tail(log_path) == "BindException: Address already in use"
