import pytest

from replay_runner.sandbox.git.locate import Location, ignored, repository_of
from tests.support.repositories import PROJECT, sh, state_of

ADD_SUBMODULE = "git -c protocol.file.allow=always submodule -q add ../library vendor/library"


def test_a_path_in_the_work_tree_or_the_git_folder_leads_to_the_repository(runs, tmp_path):
    root = runs.root
    (tmp_path / "link").symlink_to(root / "src")
    for path in (
        root,
        root / "src/shop.py",
        root / "not/there",
        root / ".git/refs/heads",
        tmp_path / "link",
    ):
        assert repository_of(path) == Location(root, root / ".git", root / ".git")
    assert repository_of(runs.world) is None


def test_a_linked_worktree_and_a_submodule_have_their_own_folders(runs):
    root, world = runs.root, runs.world
    sh(world / "library", PROJECT)
    sh(root, f"git worktree add -q ../side; {ADD_SUBMODULE}")
    side = Location(world / "side", root / ".git/worktrees/side", root / ".git")
    assert repository_of(world / "side/src") == repository_of(side.git_folder / "HEAD") == side
    module = root / ".git/modules/vendor/library"
    library = Location(root / "vendor/library", module, module)
    assert repository_of(library.work_tree / "src") == repository_of(module / "HEAD") == library


@pytest.mark.parametrize("script", ["mkdir .git", "mkfifo .git", "echo gitdir: gone > .git"])
def test_what_is_only_named_like_a_repository_is_none(tmp_path, script):
    sh(tmp_path, script)
    assert repository_of(tmp_path) is None
    assert ignored(tmp_path) == set()


def test_an_ignored_folder_is_one_entry_and_a_tracked_file_is_none(runs, home):
    sh(runs.root, f"""
        printf '*.log\nkept/\n' >> .gitignore; echo private >> .git/info/exclude
        mkdir -p {home}/.config/git; echo '*.swp' > {home}/.config/git/ignore
        mkdir -p build/deep src/build logs new/inner kept; touch build/deep/a src/build/b logs/c.log
        touch new/inner/d.log new/e.py private src/.f.swp kept/g kept/h 'src/:odd\nname.log'
        git add -f kept/g
    """)  # fmt: skip
    in_src = {"build", ".f.swp", ":odd\nname.log"}
    others = {"build", "logs/c.log", "new/inner/d.log", "private", "kept/h"}
    assert ignored(runs.root) == others | {f"src/{name}" for name in in_src}
    assert ignored(runs.root / "src") == in_src
    assert ignored(runs.root / "logs") == {"c.log"}
    assert ignored(runs.root / "build") == ignored(runs.root / "build/deep") == set()


def test_submodules_and_nested_clones_follow_their_own_rules(runs):
    sh(runs.world / "library", PROJECT)
    sh(runs.root, f"{ADD_SUBMODULE}; git clone -q ../library nested")
    sh(runs.root, "for f in vendor/library nested; do mkdir $f/build; touch $f/build/a; done")
    assert ignored(runs.root) == {"vendor/library/build", "nested/build"}


def test_listing_writes_nothing_and_runs_nothing_that_is_configured(runs, tmp_path):
    sh(runs.root, f"""
        echo '* filter=own' > .gitattributes; touch README; mkdir build; touch build/a
        for name in core.fsmonitor filter.own.clean core.pager; do
            git config $name 'touch {tmp_path}/ran'
        done
    """)  # fmt: skip
    before = state_of(tmp_path)
    assert ignored(runs.root) == {"build"}
    assert state_of(tmp_path) == before


def test_without_git_nothing_is_ignored(runs, monkeypatch):
    sh(runs.root, "mkdir build; touch build/a")
    monkeypatch.setenv("PATH", "/nowhere")
    assert ignored(runs.root) == set()
