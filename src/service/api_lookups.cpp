#include "core/json_text.h"
#include "ops/registry.h"
#include "runtime/answer_json.h"
#include "service/api.h"
#include "service/query_string.h"
#include "service/state.h"

namespace tilewright::service {
namespace {

constexpr std::size_t kMaxPinNameBytes = 128;

struct Question {
  GpuName gpu;
  Problem problem;
};

Question read_question(const Request& request) {
  QueryString query(request);
  return {query.take_gpu(), query.take_problem()};
}

Answers::Reply work_out(const Question& question, const Winners& winners, Wishes& wishes) {
  const Problem& problem = question.problem;
  const Gpu gpu = winners.resolve(question.gpu, &problem);
  const Answer answer = winners.query(problem, gpu);
  // Nobody could tune for a name that is only a guess.
  if (needs_tuning(answer) && is_among(gpu, winners.known_gpus())) wishes.note(problem, gpu);

  Answers::Reply reply{
      dump_json(describe_answer(answer, problem, gpu)) + '\n', answer.origin, {family_of(problem)}};
  for (const Problem& other : find_op(problem.op).more_exact(problem)) {
    reply.families.push_back(family_of(other));
  }
  return reply;
}

void check_pin_name(const std::string& name) {
  if (name.size() <= kMaxPinNameBytes) return;
  throw Refusal(400, "a pin's name has at most {} bytes", kMaxPinNameBytes);
}

}  // namespace

bool Api::recalls(std::string_view target) const {
  return state_->answers.recall(std::string(target)) != nullptr;
}

Response Api::best(const Request& request, const std::string& /*name*/) {
  Answers& answers = state_->answers;
  std::shared_ptr<const Answers::Reply> reply = answers.recall(request.target());
  if (!reply) {
    answers.count_miss();
    const std::shared_ptr<const Winners> winners = answers.winners();
    reply = std::make_shared<const Answers::Reply>(
        work_out(read_question(request), *winners, state_->wishes));
    answers.remember(request.target(), reply, *winners);
  }
  metrics_.count_answer(reply->origin);
  return {.body = reply->json};
}

Response Api::pinned_best(const Request& request, const std::string& name) {
  check_pin_name(name);
  const Question question = read_question(request);
  const auto offer = [&] {
    state_->answers.count_miss();
    return work_out(question, *state_->answers.winners(), state_->wishes).json;
  };
  // By the GPU as it was named: what a name stands for can change as records arrive.
  const std::string key = fmt::format("{} / {} / {}", question.problem.key(),
                                      lower_case(question.gpu.name), question.gpu.sm_count);
  const auto today = std::chrono::floor<std::chrono::days>(std::chrono::system_clock::now());
  std::optional<std::string> pinned =
      Ledger(state_->settings.database, state_->settings.patience).pin(name, key, offer, today);
  if (!pinned) {
    throw Refusal(429, "{} answers are pinned, which is the limit; DELETE /v1/pins/NAME frees some",
                  Ledger::kMaxPinnedAnswers);
  }
  return {.body = *std::move(pinned)};
}

Response Api::unpin(const Request& /*request*/, const std::string& name) {
  check_pin_name(name);
  const std::int64_t count =
      Ledger(state_->settings.database, state_->settings.patience).unpin(name);
  return {.body = fmt::format("{{\"released\": {}}}\n", count)};
}

}  // namespace tilewright::service
