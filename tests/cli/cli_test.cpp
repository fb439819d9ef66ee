#include "cli/fixture.h"
#include "runtime/shipped.h"

namespace tilewright::cli {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST_F(Cli, QueryAnswersWithNoStoreAndCreatesNone) {
  const Outcome outcome = run("query " + flux + "seq_len=77 kv_heads=3 --gpu sm_89");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.json()["origin"], "default");
  EXPECT_EQ(outcome.json()["lat_ms"], nullptr);
  EXPECT_FALSE(std::filesystem::exists(database));
}

TEST_F(Cli, QueryGivesATimeOnlyForTheProblemThatWasTimed) {
  keep({tuned, fixture::as_baseline(fixture::record(tuned.workload.problem, 0.2), "cudnn")});
  const Outcome outcome = run("query " + flux + "seq_len=4224");
  EXPECT_THAT(outcome.err, HasSubstr("no GPU here"));
  const auto exact = outcome.json();
  EXPECT_EQ(exact["origin"], "exact");
  EXPECT_EQ(exact["template"], tuned.config.template_name);
  EXPECT_EQ(exact["config"].get<Parameters>(), tuned.config.parameters);
  EXPECT_EQ(exact["lat_ms"], 0.25);
  EXPECT_EQ(exact["from"]["faster_baseline"]["name"], "cudnn");

  const auto near = run("query " + flux + "seq_len=4220 --json --gpu", {tuned.gpu.name}).json();
  EXPECT_EQ(near["origin"], "nearest");
  EXPECT_EQ(near["lat_ms"], nullptr);
  EXPECT_EQ(near["from"]["name"], "cuda_attn_L128_bfloat16");
}

TEST_F(Cli, ExportImportExportIsByteIdentical) {
  keep({fixture::record(tuned.workload.problem)});
  keep({tuned, fixture::record(tuned.workload.problem, 2)});
  keep({fixture::record(fixture::rotary(128), 1, 0, fixture::ada())});
  for (const auto& [command, count] : {std::pair{"export", 2}, {"export --all", 4}}) {
    const Outcome first = run(command);
    EXPECT_EQ(first.lines(), count);
    const std::string other = folder.path(command);
    EXPECT_EQ(
        run("import --json", {folder.write("rows", first.out), "--db", other}).json()["added"],
        count);
    EXPECT_EQ(run(command, {"--db", other}).out, first.out);
  }
  EXPECT_EQ(run("export --suite rotary").json()["env"]["gpu"], "Test Ada");
  EXPECT_EQ(run("export --gpu hopper").json()["wl"]["seq_len"], 4224);
  EXPECT_EQ(run("export --shipped").lines(), 2 + shipped_winners().records().size());
  EXPECT_THAT(run("export --timing host").err, HasSubstr("bench --timing host"));
}

TEST_F(Cli, OneBadRowStopsTheImportOfEveryFile) {
  keep({tuned});
  const std::string before = contents_of(database);
  const std::string row = fixture::foreign_row() + "\n";
  const Outcome outcome =
      run("import", {folder.write("good", row), folder.write("bad", row + "{]")});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("bad:2: not valid JSON"));
  EXPECT_EQ(contents_of(database), before);
}

TEST_F(Cli, CompileFillsTheCacheOnce) {
  const std::string command =
      "compile rotary batch=1 seqlen=128 num_heads=8 head_dim=64 rotary_dim=32 dtype=bf16 "
      "--arch sm_89 --winners --json";
  EXPECT_EQ(run(command).json()["compiled"], 1);
  EXPECT_EQ(run(command).json()["cached"], 1);
}

TEST_F(Cli, ABadWorkloadFailsTheCommandButNotItsNeighbours) {
  const Outcome outcome = run("query --gpu sm_80", {folder.write("s.json", R"({"workloads": [
    {"op": "attention"},
    {"op": "attention", "batch": 1, "seq_len": 8, "heads": 1, "head_dim": 64, "dtype": "fp16"}]})")});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("s.json:2:"));
  EXPECT_EQ(outcome.lines(), 1);
}

TEST_F(Cli, CompareFailsACheckOnlyOnARegressionOrOnNothing) {
  const std::string old = folder.write("old", fixture::foreign_row(0.5));
  const auto check = [&](const std::string& row) {
    return run("compare --check --json", {old, folder.write("new", row)});
  };
  EXPECT_EQ(check(fixture::foreign_row(0.505)).status, 0);
  const Outcome slower = check(fixture::foreign_row(0.625));
  EXPECT_EQ(slower.status, 1);
  EXPECT_EQ(slower.json()["results"][folder.path("new")]["speedup"], 0.8);
  EXPECT_EQ(check(fixture::foreign_row(0.5, "peer", "Another GPU")).status, 1);
}

TEST_F(Cli, CompareFailsACheckOnAKernelThatBecameWrongOrVanished) {
  const std::string kept = format_row(fixture::as_winner(tuned)) + "\n";
  Record other = fixture::record(fixture::attention(64));
  other.workload.name = "short";
  const std::string both = kept + format_row(fixture::as_winner(other)) + "\n";
  const std::string wrong = format_row(fixture::later(fixture::as_failure(other), 1)) + "\n";
  const std::string old =
      folder.write("old", both + format_row(fixture::as_baseline(other, "cudnn")));
  for (const auto& [rows, cell] : {std::pair{kept + wrong, "wrong"},
                                   {both + wrong, "wrong"},
                                   {kept, "missing"},
                                   {"", "missing"}}) {
    const Outcome outcome = run("compare --check", {old, folder.write("new", rows)});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.out, HasSubstr(cell + std::string(" !")));
    EXPECT_THAT(outcome.err, HasSubstr("error: short (attention"));
  }
  EXPECT_EQ(run("compare --check", {old, folder.write("new", both)}).status, 0);
  EXPECT_EQ(run("compare --check", {folder.write("new", kept), old}).status, 0);
}

TEST_F(Cli, CompareAndPruneWorkOnImportedRows) {
  keep({tuned});
  run("import", {folder.write("rows", fixture::foreign_row(0.5, "slow") + "\n" +
                                          fixture::foreign_row(0.25, "fast"))});
  EXPECT_THAT(run("compare --reference slow").out, HasSubstr("250.0 us 2.00x"));
  EXPECT_EQ(run("prune --foreign --older-than 100000 --json").json()["pruned"], 0);
  EXPECT_EQ(run("prune --stale --foreign --json").json()["pruned"], 0);
  EXPECT_EQ(run("prune --older-than 1 --dry-run --json").json()["pruned"], 2);
  EXPECT_EQ(run("prune --foreign --json").json()["pruned"], 2);
  EXPECT_EQ(run("export --all").json()["impl"], "tilewright");
}

TEST_F(Cli, ExportFailsOnDamageUntilItIsMendedOrPruned) {
  keep({tuned});
  const std::string good = folder.write("good", run("export").out);
  const auto damage = [&] {
    std::string bytes = contents_of(database);
    bytes.at(bytes.find("raw_times")) = '"';
    folder.write("tilewright/tuning.db", bytes);
  };
  damage();
  const Outcome outcome = run("export");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, HasSubstr("is damaged"));
  EXPECT_THAT(run("import", {good}).out, HasSubstr("1 new"));
  EXPECT_EQ(run("export").out, contents_of(good));

  damage();
  Store(database, Store::Access::write).add({fixture::as_future(tuned), tuned});
  EXPECT_EQ(run("prune --invalid --dry-run --json").json()["pruned"], 2);
  EXPECT_EQ(run("prune --invalid --json").json()["pruned"], 2);
  EXPECT_EQ(run("export --all").out, format_row(tuned) + "\n");
}

TEST_F(Cli, AShippedWinnerThatFailedHereIsNotExported) {
  Record failure = fixture::as_failure(shipped_winners().records().front());
  failure.won = false;
  Store(database, Store::Access::write).add(failure);
  EXPECT_EQ(run("export --shipped").lines(), shipped_winners().records().size() - 1);
}

TEST_F(Cli, BadUsageGetsOneLineAndStatusTwo) {
  for (const auto& [line, reason] : std::vector<std::pair<std::string, std::string>>{
           {"qeury flux", "did you mean 'query'"},
           {"query", "WORKLOADS is required"},
           {"query flux --fast", "--fast"},
           {"query " + flux + "seqlem=1", "did you mean 'seq_len'"},
           {"query " + flux + "seq_len=-1", "seq_len"},
           {"query " + flux + "seq_len=99999999999999999999", "seq_len"},
           {"compile flux", "--arch"},
           {"compile flux --arch sm_75", "unknown architecture"},
           {"export --timing wall", "unknown timing"},
           {"import absent.jsonl", "No such file"},
           {"prune", "say what to prune"},
           {"prune --older-than -1", "0 or more"}}) {
    const Outcome outcome = run(line);
    EXPECT_EQ(outcome.status, 2) << line;
    EXPECT_EQ(outcome.out, "") << line;
    EXPECT_THAT(outcome.err, HasSubstr(reason));
    EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome.err;
  }
  EXPECT_FALSE(std::filesystem::exists(database));
}

TEST_F(Cli, StorageFaultsGetStatusOne) {
  const Outcome outcome = run("query flux --db", {folder.write("notes", "some notes")});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("is not a database"));

  keep({tuned});
  const Outcome full = execute({TILEWRIGHT_PROGRAM, "export"}, "/dev/full");
  EXPECT_EQ(full.status, 1);
  EXPECT_THAT(full.err, HasSubstr("No space left"));
}

TEST_F(Cli, TheQuickstartSaysThatNothingWasTimed) {
  const Outcome outcome = execute(
      {TILEWRIGHT_SOURCE_FOLDER "/scripts/quickstart.sh", TILEWRIGHT_PROGRAM}, folder.path("out"));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("Nothing was timed here"));
  EXPECT_THAT(outcome.err, Not(HasSubstr("error")));
}

}  // namespace
}  // namespace tilewright::cli
