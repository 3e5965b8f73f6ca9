//! "Did you mean" for names.

/// The candidate that `name` is most likely a slip for, if any is close; of equals, the first.
pub fn near_miss<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let limit = (name.chars().count() / 3).clamp(1, 4);
    let distances =
        candidates.into_iter().filter(|candidate| candidate.len().abs_diff(name.len()) <= 4 * limit);
    let distances =
        distances.map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate));
    distances
        .filter(|(distance, _)| *distance <= limit)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// `"; did you mean X?"`, or nothing.
pub fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    near_miss(name, candidates).map(|found| format!("; did you mean `{found}`?")).unwrap_or_default()
}
