//! Clusters of thousands. They have no faults and no checker, whose work grows with the square of that.

use std::net::Ipv4Addr;

use ironkeel_core::observed::World;
use ironkeel_core::plan::Plan;
use serde_json::json;

use super::Sim;
use super::file::File;
use super::host::Host;
use super::observe::Fleet;
use super::perform::Fuse;

impl Sim {
    /// Three controllers and blank workers.
    pub fn crowd(nodes: u32) -> Self {
        let mut file = File::of(&["cp1", "cp2", "cp3"]);
        file.set("network.podSubnet", "10.0.0.0/11");
        let mut sim = Self::new(file);
        sim.add_workers(3..nodes);
        sim
    }

    pub fn add_workers(&mut self, numbers: std::ops::Range<u32>) {
        let mut nodes = Vec::new();
        for number in numbers {
            let name = &*format!("n{number:04}").leak();
            let address = Ipv4Addr::new(172, 16, (number / 200) as u8, (number % 200 + 1) as u8);
            self.hosts.insert(name, Host { addresses: vec![address.into()], ..Host::default() });
            nodes.push(json!({"name": name, "address": address, "roles": ["worker"]}));
        }
        self.edit(|file| file.nodes().extend(nodes)).expect("a valid file");
    }

    pub fn world(&mut self) -> World {
        Fleet::connect(self).world
    }

    /// Performs what `planner` says, until it says nothing.
    pub fn converge(&mut self, mut planner: impl FnMut(&World) -> Plan) {
        let mut fleet = Fleet::connect(self);
        for _ in 0..100 {
            fleet.observe(self);
            let plan = planner(&fleet.world);
            assert_eq!(plan.refusals, []);
            if plan.steps.is_empty() && plan.waits.is_empty() {
                return;
            }
            for step in plan.ready() {
                self.effect(&step.on, &step.action, &mut Fuse(u64::MAX))
                    .expect("a step that works");
            }
            self.advance(5);
        }
        panic!("it does not converge");
    }
}
