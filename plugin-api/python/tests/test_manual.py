import re
import sys
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/python.md"


def test_the_examples_that_name_their_file_run(project):
    files = re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE.read_text(), re.DOTALL)
    for name, source in files:
        project.write(name, source)
    assert "2 passed" in project.run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider").stdout
    with project.host("tasks.py"):
        project.run(sys.executable, "app.py")
