//! Medians and quantiles. Pure.

/// The least value that this share of them does not exceed; infinite if there are none.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    if values.is_empty() {
        return f64::INFINITY;
    }
    let rank = (share * values.len() as f64).ceil() as usize;
    *values
        .select_nth_unstable_by(rank.saturating_sub(1), f64::total_cmp)
        .1
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_median_is_the_middle_or_between_the_middle_two() {
        assert_eq!(median([9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median([9.0, 1.0, 2.0, 4.0]), 3.0);
    }

    #[test]
    fn a_quantile_is_one_of_the_values() {
        let mut values = Vec::from_iter((1..=200).rev().map(f64::from));
        assert_eq!(quantile(&mut values, 0.99), 198.0);
        assert_eq!(quantile(&mut values, 0.5), 100.0);
        assert_eq!(quantile(&mut [], 0.5), f64::INFINITY);
    }
}
