#include "report/report.h"

#include <algorithm>

#include "core/embedded.h"
#include "report/digest.h"
#include "report/page_json.h"

namespace tilewright {

EmbeddedFiles page_files();

namespace report {
namespace {

// The scripts are joined into one module, so each loses the imports at its head.
std::string_view page_file(std::string_view path) {
  const EmbeddedFiles files = page_files();
  const auto found = std::ranges::find(files, path, &EmbeddedFile::path);
  if (found == files.end()) throw Error(ErrorKind::storage, "the page has no file '{}'", path);
  constexpr std::string_view kEndOfImport = ".js\";\n";
  const std::size_t last = found->text.rfind(kEndOfImport);
  return found->text.substr(last == std::string_view::npos ? 0 : last + kEndOfImport.size());
}

}  // namespace

// In index.html, {{NAME}} stands for the data, the note, or that file of page/.
std::string render(const Store& store, const Store::Selection& selection, std::string_view note) {
  std::string page;
  std::string_view rest = page_file("index.html");
  for (std::size_t open = 0; (open = rest.find("{{")) != rest.npos;) {
    const std::size_t close = rest.find("}}", open);
    const std::string_view name = rest.substr(open + 2, close - open - 2);
    page += rest.substr(0, open);
    if (name == "data") {
      page += digest(store, selection, shipped_winners());
    } else if (name == "note") {
      page += text_json(cut(std::string(note), kMaxExcerptBytes));
    } else {
      page += page_file(name);
    }
    rest.remove_prefix(close + 2);
  }
  return page += rest;
}

}  // namespace report
}  // namespace tilewright
