"""Embeds image files with an exported ONNX model, through OpenVINO and without torch."""

import io
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import numpy as np

from pas_eval.prediction.model_export import export_stored_model
from pas_eval.prediction.onnx_metadata import read_metadata, read_model_digest
from pas_eval.prediction.openvino_import import import_openvino
from pas_store.utils.errors import PasError, check_range
from pas_store.utils.prefetch import map_with_prefetch

if TYPE_CHECKING:
    from pas_store.representation import Floats

__all__ = ["ImageEncoder", "export_stored_model", "read_model_digest"]

_FILES_PER_BATCH = 256


class ImageEncoder:
    """The model in `content`, the bytes of an ONNX file that `pas-train export` wrote.

    It uses `threads` threads (default: one per core). The network takes one image at a time, so an
    embedding cannot depend on the other files.
    """

    def __init__(self, content: bytes, threads: int | None = None) -> None:
        metadata = read_metadata(content)
        self.digest, self.width, self._framing = metadata.digest, metadata.width, metadata.framing
        self._thread_count = (os.process_cpu_count() or 1) if threads is None else threads
        check_range("threads", self._thread_count, 1, 1024)
        try:
            from pas_store.images.decode import decode_images

            openvino = import_openvino()
        except ModuleNotFoundError as error:
            raise PasError(
                f"Embedding image files requires the module {error.name}, which is not installed. "
                "Install the extra pas-eval[images]."
            ) from error
        self._decode_images, self._core = decode_images, openvino.Core()
        self._compiled_by_stream_count: dict[int, Any] = {}
        # `Core.read_model` would first load and try the frontends of the other formats.
        frontend = openvino.frontend.FrontEndManager().load_by_framework("onnx")
        try:
            self._model = frontend.convert(frontend.load(io.BytesIO(content)))
            side = self._framing.resize
            self._model.reshape([1, side, side, self._framing.channels])
        except Exception as error:  # OpenVINO's frontends have no common error class.
            raise _create_model_error(error) from error

    def embed_files(self, paths: Sequence[str]) -> Iterator[tuple["Floats", dict[int, str]]]:
        """Yield, for consecutive batches of `paths`, the unit embeddings of the readable files.

        Each comes with an error message for every other file of the batch, by index in `paths`.
        """
        if len(paths) == 0:
            return
        stream_count = min(self._thread_count, len(paths))
        compiled_model, idle_requests = self._compile_model(stream_count), SimpleQueue[Any]()
        # OpenVINO can deadlock if two threads make its first NumPy conversion concurrently, so the
        # workers only use views that this thread has created.
        for request in (compiled_model.create_infer_request() for _ in range(stream_count)):
            views = request.get_input_tensor().data, request.get_output_tensor().data
            idle_requests.put((request, *views))

        def embed_file(path: str) -> "Floats | str":
            pixels, errors = self._decode_images([path], self._framing)
            if errors:
                return errors[0]
            request, input_view, output_view = idle_requests.get()
            try:
                input_view[:] = pixels
                request.start_async()
                request.wait()
                embedding: Floats = output_view[0].copy()
            finally:
                idle_requests.put((request, input_view, output_view))
            is_unit = abs(embedding @ embedding - 1) < 1e-3
            return embedding if is_unit else "its embedding is all zeros or not finite"

        executor = ThreadPoolExecutor(stream_count)
        try:
            # A whole batch is prefetched, so the workers continue while the caller uses the last.
            results = map_with_prefetch(executor, embed_file, paths, _FILES_PER_BATCH)
            for batch in batched(enumerate(results), _FILES_PER_BATCH):
                rows = [result for _, result in batch if not isinstance(result, str)]
                errors = {index: result for index, result in batch if isinstance(result, str)}
                yield np.array(rows, np.float32).reshape(len(rows), self.width), errors
        finally:
            executor.shutdown(cancel_futures=True)

    def _compile_model(self, stream_count: int) -> Any:
        """Compile for `stream_count` concurrent images, which divide the threads among them."""
        if stream_count not in self._compiled_by_stream_count:
            properties = {
                "INFERENCE_PRECISION_HINT": "f32",  # The default is bf16 or f16 on some processors.
                "NUM_STREAMS": stream_count,
                "INFERENCE_NUM_THREADS": self._thread_count,
                "ENABLE_HYPER_THREADING": True,
                "ENABLE_CPU_PINNING": False,  # Concurrent processes would pin to the same cores.
            }
            try:
                compiled_model = self._core.compile_model(self._model, "CPU", properties)
            except RuntimeError as error:
                raise _create_model_error(error) from error
            self._compiled_by_stream_count[stream_count] = compiled_model
        return self._compiled_by_stream_count[stream_count]


def _create_model_error(cause: Exception) -> PasError:
    return PasError(
        f"OpenVINO cannot load the ONNX model ({' '.join(str(cause).split())[-300:]}). Export it "
        "again, or embed the images with `pas-train embed` and pass that store as --queries."
    )
