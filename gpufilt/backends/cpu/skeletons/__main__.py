"""Writes a skeleton as LLVM bitcode, whose one public function takes the address of a task."""

import pkgutil
import sys

import llvmlite.binding as llvm
import numba

from gpufilt.backends.cpu.skeletons.support import OPTIONS
from gpufilt.backends.cpu.target import host_target

if __name__ == "__main__":
    _, skeleton, symbol = sys.argv
    function = numba.cfunc(numba.void(numba.int64), **OPTIONS)(pkgutil.resolve_name(skeleton))
    module = llvm.parse_assembly(function.inspect_llvm())
    for each in (*module.functions, *module.global_variables):
        if each.name == function.native_name:
            each.name = symbol
        elif not each.is_declaration:
            each.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(
        module, llvm.create_pass_builder(host_target().machine(), llvm.create_pipeline_tuning_options())
    )
    sys.stdout.buffer.write(module.as_bitcode())
