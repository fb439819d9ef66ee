// ALiBi: each head takes from a score its slope times the key's distance from the query.
//
// tensor: fp32 1

struct Function : Variant {
  static constexpr bool kChangesScores = true;

  struct Row {
    int query;
    float slope;
  };

  // Runs once for a row, so the slope is not read for each score.
  static DEVICE Row prepare(RowIndex at, const Arguments& arguments) {
    return {at.query, arguments.tensors[0].at<float>(at.head)};
  }

  static DEVICE float score(Score score, Row row, int key, const Arguments&) {
    return score.value() - row.slope * fabsf(key - row.query);
  }
};
