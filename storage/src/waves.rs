//! Parallel work whose results are needed in order.

use rayon::prelude::*;

const ITEMS_PER_THREAD: usize = 4;

/// Does `work` on a wave of `items` in parallel, while the results of the wave before are consumed.
pub fn in_order<Item: Send, Done: Send, E: Send>(
    items: impl Iterator<Item = Item> + Send,
    work: impl Fn(Item) -> Done + Sync,
    consume: impl FnMut(Done) -> Result<(), E> + Send,
) -> Result<(), E> {
    in_order_within(usize::MAX, items.map(|item| (item, 0)), work, consume)
}

/// As [`in_order`], for items that each come with their size in bytes. A wave ends early once it has
/// `wave_bytes`, and two waves are in memory at a time.
pub fn in_order_within<Item: Send, Done: Send, E: Send>(
    wave_bytes: usize,
    mut items: impl Iterator<Item = (Item, usize)> + Send,
    work: impl Fn(Item) -> Done + Sync,
    mut consume: impl FnMut(Done) -> Result<(), E> + Send,
) -> Result<(), E> {
    let mut next_wave = || -> Vec<Done> {
        let mut wave = Vec::new();
        let mut bytes = 0usize;
        for (item, item_bytes) in
            items.by_ref().take(ITEMS_PER_THREAD * rayon::current_num_threads())
        {
            wave.push(item);
            bytes = bytes.saturating_add(item_bytes);
            if bytes >= wave_bytes {
                break;
            }
        }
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
