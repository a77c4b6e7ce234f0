// The compiler, as a child process.
//
// `tegula` links no LLVM, so that it is the one small file that a deployment needs. For anything
// that takes a model it starts `tegula-compile`, which lies beside it, and waits. The compiler
// prints its own messages and turns its own crashes into exit codes, since only it knows whether it
// was reading the user's file at the time.
#pragma once

#include "runtime/base/input_file.h"

namespace tegula::tool {

/// Runs a command of the compiler on this process's own standard streams. If that fails and has
/// said why, the status has its exit code and no message.
runtime::Status runCompiler(std::span<const std::string> tokens);

/// Compiles a model for the host, and gives the module. `content` is what was read from `path`.
/// The parameters are left external.
runtime::Result<runtime::InputFile> compileModel(const std::string &path, runtime::Bytes content,
                                                 const std::string &target,
                                                 std::span<const std::string> parameterFiles);

} // namespace tegula::tool
