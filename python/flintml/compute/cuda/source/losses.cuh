// The losses of compute/losses.py.

enum { SQUARED, BINOMIAL, MULTINOMIAL, HUBER, HUBER_COUPLING };

struct Loss {
  i64 kind;
  double center, unit, epsilon, scale;

  // For one output: the row's loss, and its derivative by the margin.
  INLINE double evaluate(double margin, double label, double& slope) const {
    if (kind == BINOMIAL) {
      double sign = 1 - 2 * label, wrongness = sign * margin, small = exp(-fabs(wrongness));
      slope = sign * (wrongness < 0 ? small : 1.0) / (1 + small);
      return fmax(wrongness, 0.0) + log1p(small);
    }
    double error = slope = margin - (label - center) / unit;
    if (kind == SQUARED) return error * error / 2;
    double clipped = slope = least(fmax(error / scale, -epsilon), epsilon);
    if (kind == HUBER) return clipped * error + scale * by_scale(clipped);
    slope = -clipped * curvature(margin, label);
    return -clipped * slope;
  }

  // For HUBER: the derivative by the scale.
  INLINE double by_scale(double slope) const { return (1 - slope * slope) / 2; }

  INLINE double curvature(double margin, double label) const {
    if (kind == SQUARED) return 1.0;
    if (kind == BINOMIAL) {
      double small = exp(-fabs(margin));
      return small / ((1 + small) * (1 + small));
    }
    double size = fabs(margin - (label - center) / unit) / epsilon;
    return size <= scale ? 1 / scale : 0.01 / size;
  }
};
