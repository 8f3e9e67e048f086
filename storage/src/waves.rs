//! Parallel work whose results are needed in order.

use rayon::prelude::*;

const ITEMS_PER_THREAD: usize = 4;

/// Has `work` done on a wave of `items` in parallel while the results of the wave before are consumed.
pub fn in_order<Item: Send, Done: Send, E: Send>(
    mut items: impl Iterator<Item = Item> + Send,
    work: impl Fn(Item) -> Done + Sync,
    mut consume: impl FnMut(Done) -> Result<(), E> + Send,
) -> Result<(), E> {
    let mut next_wave = || -> Vec<Done> {
        let wave: Vec<_> =
            items.by_ref().take(ITEMS_PER_THREAD * rayon::current_num_threads()).collect();
        wave.into_par_iter().with_max_len(1).map(&work).collect()
    };
    let mut wave = next_wave();
    while !wave.is_empty() {
        let consumed;
        (wave, consumed) =
            rayon::join(&mut next_wave, || wave.into_iter().try_for_each(&mut consume));
        consumed?;
    }
    Ok(())
}
