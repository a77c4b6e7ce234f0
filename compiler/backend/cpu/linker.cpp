#include "compiler/backend/cpu/linker.h"

#include "compiler/ir/diagnostics.h"

#include <lld/Common/Driver.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Object/ELFObjectFile.h>
#include <llvm/Support/Errno.h>

#include <sys/mman.h>
#include <unistd.h>

LLD_HAS_DRIVER(elf)

using namespace mlir;

namespace tegula {
namespace {

constexpr StringLiteral kImageSection = ".image";
constexpr StringLiteral kScript = R"(
SECTIONS {
  .image 0 : { *(.text .text.*) *(.rodata .rodata.*) }
  /DISCARD/ : { *(.dynamic .dynsym .dynstr .hash .gnu.hash .comment .note.*) }
}
)";

/// Bytes in memory under a path, since lld reads only files.
class MemoryFile {
public:
  explicit MemoryFile(StringRef bytes) : descriptor_(memfd_create("tegula", MFD_CLOEXEC)) {
    if (descriptor_ < 0) {
      error_ = llvm::errnoAsErrorCode();
      return;
    }
    llvm::raw_fd_ostream stream(descriptor_, /*shouldClose=*/false, /*unbuffered=*/true);
    stream << bytes;
    error_ = stream.error();
    stream.clear_error();
  }
  MemoryFile(const MemoryFile &) = delete;
  MemoryFile &operator=(const MemoryFile &) = delete;
  ~MemoryFile() {
    if (descriptor_ >= 0)
      close(descriptor_);
  }

  std::error_code error() const { return error_; }
  std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

private:
  int descriptor_;
  std::error_code error_;
};

/// One archive takes one file descriptor, however many kernels there are.
std::unique_ptr<llvm::MemoryBuffer> archiveOf(ArrayRef<std::string> objects) {
  std::vector<llvm::NewArchiveMember> members;
  for (const std::string &object : objects)
    members.emplace_back(llvm::MemoryBufferRef(object, "kernel.o"));
  return llvm::cantFail(llvm::writeArchiveToBuffer(members, llvm::SymtabWritingMode::NoSymtab,
                                                   llvm::object::Archive::K_GNU,
                                                   /*Deterministic=*/true, /*Thin=*/false));
}

FailureOr<std::string> runLinker(ArrayRef<std::string> objects, Location location) {
  MemoryFile archive(archiveOf(objects)->getBuffer());
  MemoryFile script(kScript);
  for (std::error_code error : {archive.error(), script.error()})
    if (error)
      return resourceFailure(location) << "cannot hand kernels to the linker: " << error.message();

  std::string archivePath = archive.path();
  std::string scriptPath = script.path();
  SmallVector<const char *> arguments = {"ld.lld", "--pie", "--no-dynamic-linker", "--entry=0"};
  arguments.append({"--threads=1", "-o", "-", "--script", scriptPath.c_str()});
  arguments.append({"--whole-archive", archivePath.c_str()});

  std::string linked;
  std::string complaints;
  llvm::raw_string_ostream output(linked);
  llvm::raw_string_ostream errors(complaints);
  if (lld::lldMain(arguments, output, errors, {{lld::Gnu, &lld::elf::link}}).retCode != 0)
    return emitError(location) << "the kernels do not link:\n" << complaints;
  return linked;
}

FailureOr<CpuImage> extractImage(StringRef linked, Location location) {
  auto file = llvm::cantFail(llvm::object::ELF64LEObjectFile::create({linked, "image"}));

  CpuImage image;
  for (llvm::object::ELFSectionRef section : file.sections()) {
    StringRef name = llvm::cantFail(section.getName());
    if (name == kImageSection)
      image.bytes = llvm::cantFail(section.getContents());
    else if ((section.getFlags() & llvm::ELF::SHF_ALLOC) != 0 && section.getSize() != 0)
      return emitError(location) << "the kernels need a section that no image holds: " << name;
  }

  for (llvm::object::ELFSymbolRef symbol : file.symbols())
    if (symbol.getELFType() == llvm::ELF::STT_FUNC)
      image.entryOffsets[llvm::cantFail(symbol.getName())] = llvm::cantFail(symbol.getAddress());
  return image;
}

} // namespace

FailureOr<CpuImage> linkImage(ArrayRef<std::string> objects, Location location) {
  if (objects.empty())
    return CpuImage();

  FailureOr<std::string> linked = runLinker(objects, location);
  if (failed(linked))
    return failure();
  return extractImage(*linked, location);
}

} // namespace tegula
