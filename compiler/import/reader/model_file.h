// The bytes of a model, from a file or a pipe.
//
// A model is mostly weights, which should be in memory once. So text is read a piece at a time, and
// a binary file is mapped and its pages are given back as their content is copied out.
#pragma once

#include <llvm/Support/FileSystem.h>
#include <mlir/IR/AsmState.h>
#include <mlir/IR/Diagnostics.h>

#include <string>

namespace tegula {

class ModelFile {
public:
  /// "-" is standard input.
  ModelFile(llvm::StringRef path, mlir::MLIRContext &context);
  ModelFile(const ModelFile &) = delete;
  ModelFile &operator=(const ModelFile &) = delete;
  ~ModelFile();

  mlir::LogicalResult open();

  /// The next piece, which is empty at the end. Only the last piece is short.
  mlir::FailureOr<llvm::StringRef> read();

  /// The whole file, mapped until this object dies. To be called after the first `read` only.
  mlir::FailureOr<llvm::StringRef> map();

  llvm::StringRef name() const { return name_; }
  mlir::MLIRContext &context() const { return context_; }

  /// Starts an error about the file as a whole.
  mlir::InFlightDiagnostic error() const;

private:
  mlir::LogicalResult spool();

  std::string path_;
  std::string name_;
  mlir::MLIRContext &context_;
  int descriptor_ = -1;
  std::string piece_;
  llvm::sys::fs::mapped_file_region mapping_;
};

/// A blob with a copy of `bytes`, which must lie in what `ModelFile::map` returned.
mlir::AsmResourceBlob copyOutOfMappedFile(llvm::ArrayRef<char> bytes);

/// Changes bytes of such a mapping, and not of its file. The function above may undo that.
void patchMappedFile(llvm::StringRef place, llvm::StringRef bytes);

} // namespace tegula
