// What the commands make of users' files, and what they leave on disk and on the terminal.

#include "cli/fixture.h"

namespace tilewright::cli {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;

class CliFiles : public Cli {
 protected:
  [[nodiscard]] Outcome shell(const std::string& script, const std::string& argument) const {
    return execute({"/bin/sh", "-c", script, program, argument}, folder.path("out"));
  }

  [[nodiscard]] std::string gzipped(const std::string& text) const {
    return shell(R"(gzip -c "$1")", folder.write("plain", text)).out;
  }
};

TEST_F(CliFiles, AnyInputMayBeGzipped) {
  const std::string rows = format_row(fixture::as_winner(tuned)) + "\n";
  const std::string file = folder.write("rows.gz", gzipped(rows));
  EXPECT_EQ(run("import", {file}).status, 0);
  EXPECT_EQ(run("export").out, rows);
  EXPECT_EQ(shell(R"(cat "$1" | "$0" import --json -)", file).json()["read"], 1);
  EXPECT_EQ(run("compare --check", {file, folder.write("rows", rows)}).status, 0);

  const std::string suite = gzipped(R"({"workloads": [{"op": "attention", "batch": 1,
    "seq_len": 4224, "heads": 24, "head_dim": 128, "dtype": "bf16"}]})");
  EXPECT_EQ(run("query", {folder.write("suite.gz", suite)}).json()["lat_ms"], 0.25);
}

TEST_F(CliFiles, AGzipFileThatIsNotWholeImportsNothing) {
  std::string bytes = gzipped(format_row(tuned) + "\n");
  const Outcome cut = run("import", {folder.write("cut.gz", bytes.substr(0, bytes.size() - 4))});
  EXPECT_EQ(cut.status, 2);
  EXPECT_THAT(cut.err, HasSubstr("cut.gz': its gzip data is cut short"));
  bytes[bytes.size() - 6] ^= 1;  // in its checksum
  EXPECT_THAT(run("import", {folder.write("bad.gz", bytes)}).err, HasSubstr("is damaged"));
  EXPECT_FALSE(fs::exists(database));
}

TEST_F(CliFiles, AReportIsReplacedWholeOrNotAtAll) {
  fs::create_directory(folder.path("site"));
  const std::string page = folder.write("site/page.html", "the old report");
  const fs::perms permissions = fs::perms::owner_all | fs::perms::group_read;
  fs::permissions(page, permissions);
  const Outcome full = shell(R"(ulimit -f 8; exec "$0" report -o "$1")", page);
  EXPECT_EQ(full.status, 1);
  EXPECT_THAT(full.err, HasSubstr("page.html': File too large"));
  EXPECT_EQ(contents_of(page), "the old report");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path("site")), {}), 1);

  fs::create_symlink("site/page.html", folder.path("link"));
  EXPECT_EQ(run("report -o", {folder.path("link")}).status, 0);
  EXPECT_THAT(contents_of(page), HasSubstr("</html>"));
  EXPECT_EQ(fs::status(page).permissions(), permissions);
  EXPECT_THAT(run("report -o /dev/stdout").out, HasSubstr("</html>"));
}

TEST_F(CliFiles, TextFromARowStaysText) {
  const std::string name = "a\nforged\x1b[31m\xc2\x9b";
  tuned.gpu.name = tuned.workload.name = name;
  keep({tuned});
  const std::string foreign = fixture::foreign_row(1, R"(a\nforged\u001b[31m\u009b)");
  const Words file{folder.write("rows", foreign)};
  for (const Outcome& outcome :
       {run("compare --by gpu"), run("compare --reference nobody", file), run("compare", file),
        run("gpus"), run("query " + flux + "seq_len=4224"),
        run("query flux --gpu", {name + "?"})}) {
    const std::string text = outcome.out + outcome.err;
    EXPECT_THAT(text, HasSubstr(R"(a\nforged\u001b[31m\u009b)"));
    for (const char* raw : {"\nforged", "\x1b", "\x9b"}) EXPECT_THAT(text, Not(HasSubstr(raw)));
  }
  EXPECT_THAT(run("report -o -").out, Not(HasSubstr("\xc2\x9b")));
}

}  // namespace
}  // namespace tilewright::cli
