"""From a fresh machine to a model's answer: build, install, init, convert, ask."""

import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from bigdl_cpp.machine import Host, this_host
from builder import pins
from builder.errors import BuildError
from builder.paths import cache_root
from support import models
from support.product import Venv, build_wheel, user_environment

QUESTION = "What is the capital of France?"


def usable_backends(host: Host) -> list[str]:
    """Which backends are worth their build time here. Init makes the real choice."""
    backends = ["cpu"]
    if any(map(host.can_open, host.gpu_nodes())):
        if host.has_library("libvulkan.so.1"):
            backends.append("vulkan")
        intel = host.is_wsl() or any(card.is_intel for card in host.cards())
        if intel and host.has_library("libze_intel_gpu.so.1"):
            backends.append("sycl")
    return backends


def prepare(place: Path) -> Venv:
    """The downloads that need no wheel, and so can go on while it builds."""
    venv = Venv.create(place)
    # Compiling all of torch's Python ahead of time would double the wait.
    venv.pip("install", "--no-compile", *pins.load()["extras"]["convert"])
    models.download(models.CHAT_MODEL)
    return venv


def show(*command: str | Path, may_ask: bool = False) -> None:
    click.echo(f"\n$ {shlex.join(map(str, command))}")
    stdin = None if may_ask else subprocess.DEVNULL
    if status := subprocess.run(command, stdin=stdin, env=user_environment()).returncode:
        raise click.ClickException(f"That command ended with status {status}.")


@click.command()
@click.argument("place", required=False, type=click.Path(file_okay=False, path_type=Path))
def main(place: Path | None) -> None:
    """Build a partial wheel, install it under PLACE, and have a real model answer."""
    started = time.monotonic()
    place = (place or cache_root() / "quickstart").resolve()
    backends = usable_backends(this_host())
    folder = place / "llama-cpp"
    model = folder / "smollm2-135m-q8_0.gguf"
    try:
        with ThreadPoolExecutor() as pool:
            preparing = pool.submit(prepare, place / "venv")
            wheel = build_wheel("--quick", "--draft", "--backends", ",".join(backends))
            venv = preparing.result()
        click.echo(f"Installing {wheel.name} in {venv.path}")
        # pip would keep an earlier build that has the same version.
        venv.pip("uninstall", "--yes", "bigdl-cpp")
        venv.pip("install", f"{wheel}[convert]")
        # With an Intel GPU, init offers Intel's runtime.
        show(venv.command("init-llama-cpp"), folder, may_ask=True)
        if not model.exists():
            convert = [models.CHAT_MODEL, "-o", str(model), "--quant", "Q8_0"]
            show(venv.command("bigdl-cpp"), "convert", *convert)
    except (BuildError, OSError) as error:
        raise click.ClickException(str(error)) from error
    show(
        folder / "llama-cli",
        "-m",
        model,
        "-p",
        QUESTION,
        "--single-turn",
        "--temp",
        "0",
        "-n",
        "48",
    )
    click.echo(f"\nDone in {time.monotonic() - started:.0f} s. For a chat in your browser:")
    click.echo(f"  {shlex.join(map(str, [folder / 'llama-server', '-m', model]))}")


main(prog_name="./ci/quickstart")
