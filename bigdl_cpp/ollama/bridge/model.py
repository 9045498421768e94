"""The one model of this runner: on our engine if that can load it, or else on ollama's own."""

import http
import threading

from bigdl_cpp.ollama import fallbacks
from bigdl_cpp.ollama.bridge import protocol
from bigdl_cpp.ollama.bridge.command_line import Load
from bigdl_cpp.ollama.bridge.engine import Engine, LoadFailed
from bigdl_cpp.ollama.bridge.own_runner import OwnRunner
from bigdl_cpp.ollama.bridge.peer import LOST
from bigdl_cpp.ollama.bridge.protocol import Message, Refusal
from bigdl_cpp.ollama.handover import Handover
from bigdl_cpp.ollama.log import log
from bigdl_cpp.ollama.translate import prepare
from bigdl_cpp.ollama.translate.facts import SplitModel
from bigdl_cpp.process import exit_status


class Model:
    def __init__(self, given: Handover, path: str, go_engine: bool) -> None:
        self._given, self._path, self._go_engine = given, path, go_engine
        self._runner: Engine | OwnRunner | None = None
        # Why our engine cannot load it.
        self._fault = ""
        self._committed = False
        self._loading = threading.Lock()

    @property
    def runner(self) -> Engine | OwnRunner:
        if not (self._runner and self._committed):
            raise Refusal(http.HTTPStatus.SERVICE_UNAVAILABLE, "no model is loaded")
        return self._runner

    def status(self) -> int:
        if self._committed:
            return protocol.BROKEN if self.exit_cause() else protocol.READY
        return protocol.LOADING if self._loading.locked() else protocol.LAUNCHED

    def exit_cause(self) -> str:
        """How the loaded model's process ended, or nothing while it lives."""
        for peer in self._runner.peers if self._runner and self._committed else ():
            if (status := peer.returncode()) is not None:
                return (
                    f"the model's process ended with {exit_status.as_noun(status)}. "
                    "The next request starts it again"
                )
        return ""

    def load(self, request: Message) -> Message:
        with self._loading:
            if self._committed:
                raise Refusal(http.HTTPStatus.BAD_REQUEST, "model already loaded")
            if request["Operation"] == protocol.CLOSE:
                for peer in self._runner.peers if self._runner else ():
                    peer.end()
                self._runner = None
                return {"Success": True}
            self._runner = self._runner or self._start(request)
            try:
                answer = self._runner.load(request)
            except (Refusal, *LOST) as error:
                own = f" ({error})" if isinstance(error, Refusal) else ""
                raise Refusal(
                    http.HTTPStatus.INTERNAL_SERVER_ERROR,
                    f"unable to load {self._path}: {self._fault}. ollama's own runner failed too"
                    f"{own}. If the file is damaged, remove the model and pull or create it again.",
                ) from error
            self._committed = request["Operation"] == protocol.COMMIT and answer["Success"]
            return answer

    def _start(self, request: Message) -> Engine | OwnRunner:
        try:
            engine = Engine(self._given, self._translated(request))
            fallbacks.record(self._path, "")
            return engine
        except (LoadFailed, OSError, ValueError) as error:
            self._fault = str(error)
            is_ours = isinstance(error, LoadFailed) and not error.is_the_models_fault
            if is_ours or isinstance(error, SplitModel):
                message = f"unable to load {self._path}: {error}"
                raise Refusal(http.HTTPStatus.INTERNAL_SERVER_ERROR, message) from error
        fallbacks.record(self._path, self._fault)
        log(
            "falling back to ollama's own runner, on the CPU, because llama-server cannot load "
            f"{self._path}: {self._fault}"
        )
        if request["GPULayers"] and not self._go_engine:
            log("`ollama ps` will show the GPU that ollama planned for, which is not used")
        mode = ["--ollama-engine"] if self._go_engine else []
        return OwnRunner(self._given, [*mode, "--model", self._path])

    def _translated(self, request: Message) -> Load:
        model, projector = prepare.model(self._path, self._given.engine), request["ProjectorPath"]
        if projector:
            projector = prepare.separate_projector(projector, self._given.engine)
        return Load(
            model, {**request, "ProjectorPath": projector or model.projector}, self._go_engine
        )
