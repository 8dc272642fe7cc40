"""Java libraries, resolved by Maven once and kept in the user's cache."""

import fcntl
import hashlib
import os
import subprocess
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muntin"
COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>muntin</groupId><artifactId>jars</artifactId><version>0</version>
<dependencies>{}</dependencies></project>"""
DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"


def resolve(*artifacts: str) -> Path:
    """Return a folder with the jars of each `group:artifact:version` and of all that they need."""
    home = CACHE / "jars" / hashlib.sha256(" ".join(artifacts).encode()).hexdigest()[:16]
    home.mkdir(parents=True, exist_ok=True)
    jars, partial, pom = home / "lib", home / "partial", home / "pom.xml"
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            pom.write_text(POM.format("".join(DEPENDENCY.format(*name.split(":")) for name in artifacts)))
            subprocess.run(["mvn", "-B", "-q", "-f", pom, COPY, f"-DoutputDirectory={partial}"], check=True)
            partial.rename(jars)
    return jars
