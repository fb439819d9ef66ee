#include "emulator/ptx.h"

#include <algorithm>
#include <cctype>

namespace tilewright::emulator {
namespace {

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (std::size_t at = 0; (at = text.find_first_not_of(separators, at)) != std::string::npos;) {
    const std::size_t end = text.find_first_of(separators, at);
    parts.emplace_back(text.substr(at, end - at));
    at = end;
  }
  return parts;
}

std::string without_comments(std::string_view text) {
  std::string code;
  for (const std::string& line : split(text, "\n")) code += line.substr(0, line.find("//")) + ' ';
  std::ranges::replace(code, '\t', ' ');
  return code;
}

struct Variable {
  std::string name;
  std::size_t alignment, bytes;
};

// ".shared .align 4 .b8 sums[64]"
Variable variable_of(std::string_view declaration) {
  const std::vector<std::string> words = split(declaration, " []");
  const std::size_t count = words.size() > 5 ? std::stoul(words[5]) : 1;
  return {words.at(4), std::stoul(words[2]), std::stoul(words[3].substr(2)) / 8 * count};
}

class FunctionReader {
 public:
  explicit FunctionReader(std::string_view parameter) {
    const Variable declared = variable_of(parameter);
    function_.parameter_bytes = declared.bytes;
    registers_[declared.name] = Function::kParameters;
  }

  // From just inside the opening brace. Inner braces only scope names, which may share registers.
  Function read(std::string_view rest) {
    for (int depth = 1; depth > 0;) {
      rest.remove_prefix(rest.find_first_not_of(' '));
      const std::string_view word = rest.substr(0, rest.find_first_of(" ;"));
      if (rest[0] == '{' || rest[0] == '}') {
        depth += rest[0] == '{' ? 1 : -1;
        rest.remove_prefix(1);
      } else if (word.ends_with(':')) {
        place_label(std::string(word.substr(0, word.size() - 1)));
        rest.remove_prefix(word.size());
      } else {
        const std::string_view statement = rest.substr(0, rest.find(';'));
        if (word == ".shared") place_shared(variable_of(statement));
        if (word[0] != '.') add_instruction(statement);
        rest.remove_prefix(statement.size() + 1);
      }
    }
    return std::move(function_);
  }

 private:
  // Inline assembly repeats its labels, but only ever jumps back to them.
  void place_label(const std::string& name) {
    labels_[name] = static_cast<int>(function_.instructions.size());
    for (const std::size_t jump : forward_jumps_[name]) {
      function_.instructions[jump].target = labels_[name];
    }
    forward_jumps_.erase(name);
  }

  void place_shared(const Variable& variable) {
    std::size_t& end = function_.static_shared_bytes;
    end = (end + variable.alignment - 1) / variable.alignment * variable.alignment;
    function_.constants[register_of(variable.name)] = end;
    end += variable.bytes;
  }

  int register_of(const std::string& name) {
    const auto [place, is_new] = registers_.try_emplace(name, function_.registers);
    if (!is_new) return place->second;
    if (name[0] == '%' && std::isdigit(name.back()) == 0) throw Fault(name + " is not emulated");
    if (name.starts_with("0f")) {
      function_.constants[place->second] = std::stoull(name.substr(2), nullptr, 16);
    } else if (name[0] == '-' || std::isdigit(name[0]) != 0) {
      function_.constants[place->second] = std::stoull(name, nullptr, 0);
    }
    return function_.registers++;
  }

  Operand operand_of(std::string_view text) {
    Operand operand;
    if (const std::size_t plus = text.find('+'); plus != std::string_view::npos) {
      operand.offset = std::stoll(std::string(text.substr(plus + 1)));
      text = text.substr(0, plus);
    }
    for (const std::string& name : split(text, " ,|{}[]")) {
      operand.registers.push_back(register_of(name));
    }
    return operand;
  }

  void add_instruction(std::string_view rest) {
    Instruction& instruction = function_.instructions.emplace_back();
    instruction.text = rest;
    const auto take_word = [&] {
      const std::string_view word = rest.substr(0, rest.find(' '));
      rest.remove_prefix(std::min(rest.find_first_not_of(' ', word.size()), rest.size()));
      return std::string(word);
    };
    if (rest[0] == '@') {
      instruction.is_guard_negated = rest[1] == '!';
      instruction.guard = register_of(take_word().substr(instruction.is_guard_negated ? 2 : 1));
    }
    instruction.words = split(take_word(), ".");
    if (instruction.words[0] == "bra") {
      const std::string label = take_word();
      if (labels_.contains(label)) {
        instruction.target = labels_[label];
      } else {
        forward_jumps_[label].push_back(function_.instructions.size() - 1);
      }
      return;
    }
    int depth = 0;
    for (std::size_t start = 0, at = 0; start < rest.size(); ++at) {
      const char letter = at < rest.size() ? rest[at] : ',';
      depth += static_cast<int>(letter == '{' || letter == '[') -
               static_cast<int>(letter == '}' || letter == ']');
      if (letter != ',' || depth > 0) continue;
      instruction.operands.push_back(operand_of(rest.substr(start, at - start)));
      start = at + 1;
    }
  }

  Function function_;
  std::map<std::string, int> registers_{{"%tid.x", Function::kThreadIndex},
                                        {"%ctaid.x", Function::kBlockIndex},
                                        {"%nctaid.x", Function::kBlockCount},
                                        {"memory", Function::kDynamicShared}};
  std::map<std::string, int> labels_;
  std::map<std::string, std::vector<std::size_t>> forward_jumps_;
};

}  // namespace

bool Instruction::has(std::string_view word) const { return std::ranges::count(words, word) > 0; }

std::map<std::string, Function> parse_ptx(std::string_view text) {
  constexpr std::string_view kEntry = ".entry ";
  const std::string code = without_comments(text);
  std::map<std::string, Function> functions;
  for (std::size_t at = 0; (at = code.find(kEntry, at)) != std::string::npos;) {
    const std::string_view rest = std::string_view(code).substr(at += kEntry.size());
    const std::vector<std::string> header = split(rest.substr(0, rest.find(')')), "(");
    functions[header.at(0)] = FunctionReader(header.at(1)).read(rest.substr(rest.find('{') + 1));
  }
  return functions;
}

}  // namespace tilewright::emulator
