//! A cluster among a site's own servers, all of them real.

mod addons;
mod air_gap;
mod applications;
mod backends;
mod etcd;
mod extending;
mod families;
mod load_balancers;
mod proxy;
mod registry;
mod sign_in;

use crate::harness::Lab;

/// Writes a scratch file, which `cluster.yaml` knows as `../NAME`.
fn put(lab: &Lab, name: &str, content: &str) {
    let path = lab.scratch(name);
    std::fs::create_dir_all(path.parent().expect("a directory")).expect("room for a directory");
    std::fs::write(path, content).expect("room for a file");
}

fn remove_section(lab: &Lab, key: &str) {
    let start = format!("{key}: ");
    lab.edit(&format!("\n{start}{}\n", lab.line(&start)), "\n");
}
