/// The choice that `word` most likely stands for.
pub(crate) fn nearest<'a>(
    word: &str,
    choices: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    // Nothing long is a slip of the finger, and comparing it would be slow.
    let word = Some(word).filter(|word| word.len() <= 64)?;
    choices
        .into_iter()
        .map(|choice| (strsim::damerau_levenshtein(word, choice), choice))
        .filter(|(distance, choice)| *distance <= choice.len().div_ceil(3))
        .min()
        .map(|(_, choice)| choice)
}
