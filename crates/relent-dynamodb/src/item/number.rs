//! DynamoDB compares numbers by value, and their 38 digits fit no machine type.

/// Appends bytes that are equal for two numbers exactly when their values are. `None` if it is no number.
pub(crate) fn write_canonical(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let leading = digits().take_while(|digit| *digit == b'0').count();
    let trailing = digits().rev().take_while(|digit| *digit == b'0').count();
    if let Some(significant) = (whole.len() + fraction.len()).checked_sub(leading + trailing) {
        let magnitude = i64::from(exponent) + whole.len() as i64 - leading as i64;
        out.push(if mantissa.starts_with('-') { b'-' } else { b'+' });
        out.extend(magnitude.to_be_bytes());
        out.extend(digits().skip(leading).take(significant));
    }
    out.push(b';');
    Some(())
}

#[cfg(test)]
mod tests {
    use bigdecimal::BigDecimal;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn canonical(text: &str) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        super::write_canonical(text, &mut out).map(|()| out)
    }

    #[test]
    fn what_is_no_number_is_refused() {
        for text in ["", "-", ".", "1e", "e1", "1.2.3", "NaN", "--1", "1 ", "٣", "1e99999999999"] {
            assert_eq!(canonical(text), None, "{text}");
        }
    }

    // Few digits, so that different spellings of one value do come up.
    const NUMBER: &str = "[-+]?[01]{1,3}(\\.[01]{1,2})?([eE][-+]?[0-2])?";

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn identity_agrees_with_big_decimals(a in NUMBER, b in NUMBER) {
            let equal = a.parse::<BigDecimal>().unwrap() == b.parse::<BigDecimal>().unwrap();
            prop_assert_eq!(canonical(&a).unwrap() == canonical(&b).unwrap(), equal);
        }

        #[test]
        fn only_text_with_a_digit_is_a_number(text in "[-+.eE0-9xé]{0,8}") {
            prop_assert!(canonical(&text).is_none() || text.contains(|c: char| c.is_ascii_digit()) && !text.contains(['x', 'é']));
        }
    }
}
