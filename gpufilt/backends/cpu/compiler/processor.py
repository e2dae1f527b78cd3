"""The processor that kernels are compiled for."""

import functools
from typing import NamedTuple

import llvmlite.binding as llvm


class Processor(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512bw" in features else 32 if "+avx" in features else 16

    def machine(self) -> llvm.TargetMachine:
        # Position-independent code would need a linker's tables on x86, which the loader does not make.
        reloc = "static" if self.triple.startswith("x86") else "default"
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, opt=2, reloc=reloc, codemodel="jitdefault", jit=True
        )

    def optimised(self, module: llvm.ModuleRef, *passes: str) -> llvm.ModuleRef:
        module.verify()
        manager = llvm.create_new_module_pass_manager()
        for name in passes:
            getattr(manager, f"add_{name}_pass")()
        manager.run(module, llvm.create_pass_builder(self.machine(), llvm.create_pipeline_tuning_options()))
        return module


@functools.cache
def host_processor() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), _host_features())


def _host_features() -> str:
    try:
        return llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask every system; the processor's name then implies them
        return ""
