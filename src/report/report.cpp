#include "report/report.h"

#include "core/error.h"

namespace tilewright::report {

std::string render(const Store& /*store*/) {
  throw Error(ErrorKind::unsupported, "the report is not built yet");
}

}  // namespace tilewright::report
