from jepagym.core.console import progress


def test_work_leaves_a_line_in_the_log_unless_there_was_none_to_count(capsys):
    with progress("some", 3) as advance:
        advance(3, "loss 1")
    with progress("none", 0):
        pass
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("some: 3 of 3 in ") and line.endswith(" s, loss 1")
