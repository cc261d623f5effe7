import ast
import subprocess
import sys

import pytest

from tests.conftest import ROOT

MAY_IMPORT = {
    "core": ["core"],
    "envs": ["envs", "core"],
    "leaderboards": ["leaderboards", "core"],
    "tokenizers": ["tokenizers", "core"],
    "worldmodels": ["worldmodels", "core"],
    "benchmarks": ["core", "envs", "leaderboards", "tokenizers", "worldmodels", "benchmarks"],
}


def imports(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                parent = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path, parent + name.name) for name in node.names)


def python(code, folder=ROOT):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("room", MAY_IMPORT)
def test_each_room_is_a_slice_of_the_namespace_and_keeps_the_import_rules(room):
    package = ROOT / room / "jepagym" / room
    assert (package / "__init__.py").exists() and (package / "py.typed").exists()
    assert not any((parent / "__init__.py").exists() for parent in package.parents[:3])
    allowed = tuple(f"jepagym.{name}" for name in MAY_IMPORT[room])
    assert [
        (path, name) for path, name in imports(package) if name.startswith("jepagym") and not name.startswith(allowed)
    ] == []


def test_tracks_never_import_each_other():
    tracks = [path for path in (ROOT / "benchmarks/jepagym/benchmarks/tracks").glob("[!_]*") if path.is_dir()]
    for track in tracks:
        others = tuple(f"jepagym.benchmarks.tracks.{other.name}" for other in tracks if other != track)
        assert [(path, name) for path, name in imports(track) if name.startswith(others)] == []


@pytest.mark.parametrize(
    "code",
    [
        "import gymnasium as g; e = g.make('jepagym.envs:jepagym/DancingSprites-v1'); e.reset(); e.step([0, 0, 0])",
        "import gymnasium as g; e = g.make_vec('jepagym.envs:jepagym/BlinkingBall-v1'); e.reset(); e.step([[0, 0]])",
        "import jepagym.leaderboards.site",
        "from jepagym.benchmarks import export, verify",
    ],
)
def test_needs_no_torch(code):
    assert python(f"{code}; import sys; print('torch' in sys.modules)").strip() == "False"


def test_list_imports_nothing_heavy():
    printed = python(
        "import sys; from jepagym.benchmarks.cli import main; main(['list']);"
        "print({'torch', 'numpy', 'pydantic'} & sys.modules.keys())"
    )
    assert "blinking_ball_hard" in printed and printed.endswith("set()\n")


def test_hugging_faces_tokenizers_is_not_hidden_at_the_root():
    assert "site-packages" in python("import tokenizers; print(tokenizers.__file__)")


def test_the_launcher_works_in_a_clone_that_is_not_installed():
    command = [sys.executable, "-S", "-m", "benchmarks.run", "--help"]  # -S hides everything that is installed
    assert "--track" in subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
