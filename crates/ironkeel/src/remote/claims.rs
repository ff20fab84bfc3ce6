//! Waits for the turns that [`Spread`] gives out.

use std::sync::Mutex;

use ironkeel_core::run::spread::{Means, Source, Spread};
use ironkeel_wire::system::held;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Claims {
    spread: Mutex<Spread>,
    changed: Notify,
}

/// Ends when it is dropped, also by a run that winds down.
pub struct Claim<'a> {
    claims: &'a Claims,
    parcel: String,
    node: &'a str,
    pub source: Source,
    pub arrived: bool,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        held(&self.claims.spread).end(&self.parcel, self.node, &self.source, self.arrived);
        self.claims.changed.notify_waiters();
    }
}

impl Claims {
    /// Asks again after each change, until there is an answer.
    pub async fn until<T>(&self, ask: impl Fn(&mut Spread) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(answer) = ask(&mut held(&self.spread)) {
                return answer;
            }
            changed.await;
        }
    }

    pub async fn claim<'a>(
        &'a self,
        parcel: &str,
        node: &'a str,
        means: impl Fn() -> Means,
    ) -> Claim<'a> {
        let source = self.until(|spread| spread.claim(parcel, node, means())).await;
        Claim { claims: self, parcel: parcel.to_owned(), node, source, arrived: false }
    }

    pub fn expect(&self, parcel: &str, node: &str, is_due: bool) {
        held(&self.spread).expect(parcel, node, is_due);
        self.changed.notify_waiters();
    }

    pub fn offer(&self, parcel: &str, node: &str) {
        held(&self.spread).offer(parcel, node);
        self.changed.notify_waiters();
    }
}
