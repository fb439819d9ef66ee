#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/config.h"
#include "core/gpu.h"
#include "core/problem.h"
#include "cuda/compiler.h"
#include "ops/arguments.h"
#include "ops/keys.h"
#include "ops/plan.h"
#include "ops/sizes.h"
#include "ops/template.h"

namespace tilewright {

// A tensor that a problem reads or writes.
struct Buffer {
  std::size_t slot;  // in Arguments::tensors
  std::string name;
  DType dtype;
  std::vector<std::int64_t> shape;
  bool is_output = false;
};

// The least that a problem must do, for rates and estimates.
struct Work {
  double operations = 0;
  double bytes = 0;
};

struct CheckCase;
struct ReferenceKernel;

// All that the tuner, the store and the command line know of an op.
class Op {
 public:
  static constexpr double kMaxBufferBytes = 0x1p40;

  Op(std::string name, Keys keys, std::vector<Template> templates);
  virtual ~Op() = default;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Keys& keys() const { return keys_; }

  // Takes keys and values as users type them (aliases, any letter case, numbers as text). Throws
  // ErrorKind::usage or ErrorKind::unsupported, naming the key.
  [[nodiscard]] Problem parse(const Values& typed) const;

  // Reads the files that typed values name, from `folder` if their paths are relative, and puts
  // what parse() takes in their place. Only for text from this machine's own user.
  virtual void read_files(Values& /*typed*/, const std::string& /*folder*/) const {}
  // Whether its kernels hold source of a user's, which must stay out of records.
  [[nodiscard]] virtual bool has_private_source(const Problem& /*problem*/) const { return false; }

  // The op must outlive it.
  [[nodiscard]] virtual std::unique_ptr<SizeReader> size_reader(const Problem& family) const = 0;

  // Throws what a launch would throw of these scalars.
  virtual void check_scalars(const Problem& /*problem*/, const Arguments& /*arguments*/) const {}

  [[nodiscard]] std::span<const Template> templates() const { return templates_; }
  // Null if the op has none of that name.
  [[nodiscard]] const Template* find_template(std::string_view name) const;

  // Every template's legal configs: by the cost model, the fastest first; without one, each
  // template's in the order of its preferences.
  [[nodiscard]] std::vector<Config> legal_configs(const Problem& problem, const Gpu& gpu) const;
  // Safe on a config from outside: unknown templates, parameters and values are not legal.
  [[nodiscard]] bool is_legal(const Config& config, const Problem& problem, const Gpu& gpu) const;
  // The first of the legal ones; else ErrorKind::unsupported.
  [[nodiscard]] Config default_config(const Problem& problem, const Gpu& gpu) const;
  // A config from an older template, with the preferred values for new parameters and without
  // dropped ones. Empty unless that is legal.
  [[nodiscard]] std::optional<Config> adapt(const Config& config, const Problem& problem,
                                            const Gpu& gpu) const;

  // What a space's expressions may use, beside its own parameters.
  [[nodiscard]] Parameters facts(const Problem& problem, const Gpu& gpu) const;

  // All that the kernel is compiled with: constants, parameters and derived values.
  [[nodiscard]] Config settings(const Problem& problem, const Config& config, const Gpu& gpu) const;

  // The same for every problem of a family. Throws ErrorKind::usage if the config is not legal.
  [[nodiscard]] cuda::KernelSource source(const Problem& problem, const Config& config,
                                          const Gpu& gpu) const;

  // Loads the cubin of `source(problem, config, gpu)` on the current device.
  [[nodiscard]] virtual std::unique_ptr<Plan> load(const Problem& problem, const Config& config,
                                                   const Gpu& gpu,
                                                   const std::string& cubin) const = 0;

  // See ops/check.h.
  [[nodiscard]] virtual CheckCase check_case(const Problem& problem, const Config& config,
                                             const Gpu& gpu) const = 0;
  [[nodiscard]] virtual ReferenceKernel reference_kernel(const Problem& problem,
                                                         const Gpu& gpu) const = 0;

  // Equal for the problems that the same cubins serve, and so may share winners: at least a family.
  [[nodiscard]] virtual Problem kin(const Problem& problem) const { return keys_.family(problem); }

  [[nodiscard]] virtual bool has_cost_model() const { return false; }
  // Whether it was fitted on the like of these, so that a tuning may skip what it puts far behind.
  [[nodiscard]] virtual bool trusts_cost_model(const Problem& /*problem*/,
                                               const Gpu& /*gpu*/) const {
    return false;
  }
  // What that model expects a call to take, in the GPU's clocks. `config` has every parameter.
  [[nodiscard]] virtual double cost(const Problem& /*problem*/, const Config& /*config*/,
                                    const Gpu& /*gpu*/) const {
    return 0;
  }

  // How badly `winner`, tuned for `tuned`, is likely to serve `wanted`; both are of one kin.
  // 0 for the same problem; else about the logarithm of its slowdown.
  [[nodiscard]] virtual double distance(const Problem& wanted, const Problem& tuned,
                                        const Config& winner, const Gpu& gpu) const = 0;

  [[nodiscard]] virtual std::vector<Buffer> buffers(const Problem& problem) const = 0;
  [[nodiscard]] virtual Work work(const Problem& problem) const = 0;

  // A cheaper problem that the same cubins serve, on which configs rank alike, or the problem
  // itself.
  [[nodiscard]] virtual Problem screening_problem(const Problem& problem) const { return problem; }

  // The class of error that a legal config keeps: the problem's, or a more exact one.
  [[nodiscard]] virtual std::string_view precision(const Config& /*config*/) const {
    return "exact";
  }
  // The same problem in each more exact class, the closest first. Their configs serve it too.
  [[nodiscard]] virtual std::vector<Problem> more_exact(const Problem& /*problem*/) const {
    return {};
  }

 protected:
  // Refuses combinations of keys that are each valid alone.
  virtual void check(const Problem& problem) const = 0;

  // What a template is compiled for, beside its parameters. Constraints can use these too.
  [[nodiscard]] virtual Parameters constants(const Problem& problem) const = 0;

  // Source text that comes between those and a template's entry.
  [[nodiscard]] virtual std::string prelude(const Problem& /*problem*/) const { return {}; }

  // What a space may also ask of a problem. Derived values must not: a cubin serves every size.
  [[nodiscard]] virtual Parameters sizes(const Problem& problem) const = 0;

 private:
  std::string name_;
  Keys keys_;
  std::vector<Template> templates_;
};

}  // namespace tilewright
