"""What a file held before the run removed or overwrote it."""

import shutil

import pytest

from replay_runner.trace.store import Store
from tests.support.edits import causes_after, passes_after


def test_the_content_of_a_removed_file_counts_where_others_could_find_it(project):
    project.record_python("""
        import replay_hooks, tempfile, time, uuid
        @replay_hooks.tool
        def upload(path):
            return "sent"
        for amount in (10, 20):
            with open("order.json", "w") as order:
                json.dump({"amount": amount, "id": str(uuid.uuid4()), "at": time.time()}, order)
            os.remove("order.json")
        open("agent.pid", "w").write(f"{os.getpid()}\\n"), os.remove("agent.pid")
        with tempfile.NamedTemporaryFile("w") as report:
            print("total 30", file=report, flush=True)
            upload(report.name)
        with tempfile.TemporaryDirectory() as folder:
            open(folder + "/sum.txt", "w").write("sum 40")
            upload(folder + "/sum.txt")
        with tempfile.NamedTemporaryFile("w") as scratch:
            print("draft 50", file=scratch, flush=True)
    """)
    for number in "10", "20", "30", "40":
        assert [c for c, _ in causes_after(project, number, "9999")] == ["removed file changed"]
    project.edit(
        "agent.py", "import replay_hooks", "__import__('uuid').uuid4()\nimport replay_hooks"
    )
    passes_after(project, "draft 50", "draft 51")


def test_a_removed_files_secret_is_not_stored(project):
    project.record_python("""
        open("login.ini", "w").write("password = " + "qT7vZ2xK9mWp4"[::-1] + "\\n")
        os.remove("login.ini")
    """)
    facts = Store(project.store).open("run").facts("removed content")
    assert [b"password = REPLAY_SECRET_" in fact.body.read() for fact in facts] == [True]
    assert passes_after(project, '"w"', '"x"')["verdict"] == "identical"


def test_a_saved_baseline_keeps_the_evidence_of_removed_files_and_of_workers(project):
    steps = "worker.start(), worker.join()", "call('/orders', method='DELETE')"
    project.record_python(f"""
        import threading
        open("order.txt", "w").write("pay\\n10\\n"), os.remove("order.txt")
        worker = threading.Thread(target=open, args=["backup.csv", "w"])
        {", ".join(steps)}
    """)
    project.cli("save", "run")
    shutil.rmtree(project.store / "traces")
    assert causes_after(project, "10", "99") == [("removed file changed", 'files["order.txt"]')]
    swapped = causes_after(project, ", ".join(steps), ", ".join(steps[::-1]))
    assert swapped == [("a write began too early", "order")]


def test_a_removed_file_counts_also_if_it_is_binary_or_large(project):
    project.record_python("""
        import zipfile
        open("order.bin", "wb").write(b"\\0\\xff pay 10"), os.remove("order.bin")
        open("orders.csv", "w").write("a,b\\n" * 999_999 + "pay,20"), os.remove("orders.csv")
        with zipfile.ZipFile("order.zip", "w") as archive:
            archive.writestr("order", "pay 30")
        os.remove("order.zip")
    """)
    for number in "10", "20", "30":
        assert [c for c, _ in causes_after(project, number, "77")] == ["removed file changed"]
    passes_after(project, "archive", "bundle")


def test_a_content_counts_if_a_file_held_it_during_a_request_or_a_command(project):
    project.write("old.txt", "old")
    project.record_python("""
        import subprocess, time, uuid
        def save(state):
            with open("state.json", "w") as file:
                json.dump({"state": state, "id": str(uuid.uuid4()), "at": time.time()}, file)
        def replace(text):
            open("next.txt", "w").write(text), os.replace("next.txt", "plan.txt")
        save("draft"), save("pay 10"), replace("pay 20"), open("old.txt", "w").write("pay 30")
        open("row.txt", "w").write("pay 40")
        call("/orders")
        save("pay 50"), replace("done"), os.remove("old.txt"), open("row.txt", "r+").write("all done")
        subprocess.run(["true"])
        save("done")
    """)
    for number in "10", "20", "30", "40", "50":
        cause = (
            "overwritten file changed"
            if number == "50"
            else "file held something else during a request"
        )
        assert [c for c, _ in causes_after(project, number, "77")] == [cause]
    assert [c for c, _ in causes_after(project, 'save("pay 50"), ', "")] == [
        "overwritten file changed"
    ]
    passes_after(project, "draft", "sketch")


def test_a_file_that_a_timer_overwrites_is_no_false_alarm(project):
    project.record_python("""
        import threading, time
        def beat():
            while not ended.wait(0.01):
                open("alive.txt", "w").write(f"alive at {time.strftime('%Y-%m-%dT%H:%M:%S')}")
        ended, heart = threading.Event(), threading.Thread(target=beat)
        heart.start()
        for _ in range(5):
            call("/orders"), time.sleep(0.3)
        ended.set(), heart.join(), open("alive.txt", "w").write("ended")
    """)
    passes_after(project, "heart", "pulse")


def test_a_large_file_that_is_edited_in_place_is_not_read_each_time(project):
    project.record_python("""
        for number in range(3):
            with open("large.bin", "r+b" if number else "wb") as large:
                large.write(bytes([number]) * (2 << 20))
            call("/orders")
    """)
    assert Store(project.store).open("run").facts("overwritten content") == []


def test_shelves_pickles_and_modes_count_during_a_request_and_a_locks_holder_does_not(project):
    project.record_python("""
        import pickle, shelve, time
        with shelve.open("jobs") as jobs:
            jobs["refund"] = "pay 10"
        with open("job.pkl", "wb") as file:
            pickle.dump({"pay": 20, "at": time.time()}, file)
        os.chmod("job.pkl", 0o600)
        open("job.lock", "w").write(os.readlink("/proc/self/ns/pid"))
        call("/orders")
        os.remove("job.pkl"), os.remove("job.lock")
        with shelve.open("jobs") as jobs:
            jobs["refund"] = "done"
    """)
    for old, new, cause in (
        ("pay 10", "pay 99", "file held something else during a request"),
        ("20", "99", "removed file changed"),
        ("0o600", "0o666", "file had another mode for a while"),
    ):
        assert [found for found, _ in causes_after(project, old, new)] == [cause]
    passes_after(project, "as file:", "as file:  # the job")


def test_a_log_that_is_written_anew_may_be_longer_in_one_run(project):
    project.record_python("""
        for digits in 2, 3:
            open("test.log", "w").write(f"1 passed in {19 / 70:.{digits}f}s\\n")
            __import__("time").sleep(0.3), call("/built", method="DELETE")
        open("token.txt", "w").write("{}"), open("state.json", "w").write("{}")
    """)
    passes_after(project, "2, 3", "3, 3")


@pytest.mark.parametrize(
    "start", ["main()", "import threading; threading.Thread(target=main).start()"]
)
def test_a_file_must_hold_the_same_during_each_request_of_its_writer(project, start):
    project.record_python(f"""
        def save(state):
            open("state.txt", "w").write(state)
        def main():
            for _ in range(2):
                save("idle"), save("paying"), call("/pay", method="DELETE"), save("paid")
                open("pay.lock", "w").close(), call("/book", method="DELETE"), os.remove("pay.lock")
            save("done")
        {start}
    """)
    cause = "file held something else during a request"
    for first, second, path in (
        ('save("paying")', 'call("/pay", method="DELETE")', 'files["state.txt"]'),
        ('call("/pay", method="DELETE")', 'save("paid")', 'files["state.txt"]'),
        ('open("pay.lock", "w").close()', 'call("/book", method="DELETE")', 'files["pay.lock"]'),
        ('call("/book", method="DELETE")', 'os.remove("pay.lock")', 'files["pay.lock"]'),
    ):
        swapped = causes_after(project, f"{first}, {second}", f"{second}, {first}")
        assert (cause, path) in swapped
    passes_after(project, 'save("idle"), ', "")


@pytest.mark.parametrize("indent", [None, 1])
def test_a_change_at_the_end_of_one_version_of_a_long_history_is_found(project, indent):
    project.record_python(f"""
        import time
        history = []
        for number in range(6):
            history.append({{"at": time.time(), "text": "word, " * 500, "state": "done"}})
            last = {{"state": "paying" if number == 4 else "asking"}}
            open("history.json", "w").write(json.dumps([*history, last], indent={indent}))
            call("/orders")
    """)
    assert causes_after(project, "paying", "failing") == [
        ("file held something else during a request", 'files["history.json"][5].state')
    ]
    passes_after(project, "number", "turn")
