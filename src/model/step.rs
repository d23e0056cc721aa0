//! The steps of a plan, and which of them each one needs first.

use std::collections::BTreeSet;

named_enum! {
    /// Journals store these names.
    Step {
        Check = "check",
        Stage = "stage",
        Backup = "backup",
        CheckNetwork = "check-network",
        Pause = "pause",
        Reboot = "reboot",
        Drain = "drain",
        MoveLeader = "move-leader",
        Fence = "fence",
        StopEtcd = "stop-etcd",
        ReleasePods = "release-pods",
        RemoveMember = "remove-member",
        Redeploy = "redeploy",
        DeleteSecrets = "delete-secrets",
        DeleteOld = "delete-old",
        AwaitRollout = "await-rollout",
        CreateHost = "create-host",
        Install = "install",
        ApproveCsrs = "approve-csrs",
        ForceRedeployment = "force-redeployment",
        AwaitVoter = "await-voter",
        Finish = "finish",
        BeforeHook = "before-hook",
        AfterHook = "after-hook",
        HoldScaling = "hold-scaling",
        CordonAll = "cordon-all",
        WorkThrough = "work-through",
        Retire = "retire",
        Recreate = "recreate",
        PrepareHosts = "prepare-hosts",
        Grow = "grow",
        AwaitNodes = "await-nodes",
        AwaitWorkloads = "await-workloads",
        Release = "release",
        Keep = "keep",
        ShutDown = "shut-down",
        Maintenance = "maintenance",
        PowerOn = "power-on",
        Restore = "restore",
        Relink = "relink",
        RebuildStorage = "rebuild-storage",
        AwaitStorage = "await-storage",
        DeleteInstallers = "delete-installers",
        UpdateFencing = "update-fencing",
        DetachHost = "detach-host",
        AwaitPair = "await-pair",
        BootIso = "boot-iso",
        LinkHost = "link-host",
        StoreServer = "store-server",
        ProtectNode = "protect-node",
        LeaveHub = "leave-hub",
        AddToHub = "add-to-hub",
        AwaitHub = "await-hub",
        KeepOff = "keep-off",
        ReplaceMachine = "replace-machine",
        AwaitAgent = "await-agent",
        AwaitMember = "await-member",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlannedStep {
    pub step: Step,
    /// The steps that have to be finished before it begins.
    pub after: Vec<Step>,
}

/// Each step is listed once, and later than its prerequisites. If several steps are ready, a run
/// tries them in the order of the list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steps(Vec<PlannedStep>);

impl Steps {
    /// Steps of which each needs the one before it.
    pub fn chain(steps: impl IntoIterator<Item = Step>) -> Self {
        let mut all = Self::default();
        all.extend(steps);
        all
    }

    /// `None` if a step is listed twice, or before one of its prerequisites.
    pub fn checked(all: Vec<PlannedStep>) -> Option<Self> {
        let mut listed = BTreeSet::new();
        let is_sound = all.iter().all(|own| {
            own.after.iter().all(|earlier| listed.contains(earlier)) && listed.insert(own.step)
        });
        is_sound.then_some(Self(all))
    }

    pub fn planned(&self) -> &[PlannedStep] {
        &self.0
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Step> + Clone + '_ {
        self.0.iter().map(|own| own.step)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, step: Step) -> bool {
        self.index(step).is_some()
    }

    /// The number that a person sees beside `step`.
    pub fn number(&self, step: Step) -> usize {
        self.index(step).map_or(self.count(), |index| index + 1)
    }

    fn index(&self, step: Step) -> Option<usize> {
        self.iter().position(|own| own == step)
    }

    /// Whether `step` cannot begin before `earlier` has finished.
    pub fn needs(&self, step: Step, earlier: Step) -> bool {
        let own = self.0.iter().filter(|own| own.step == step);
        own.flat_map(|own| &own.after)
            .any(|direct| *direct == earlier || self.needs(*direct, earlier))
    }

    /// The steps that are not `finished`, and whose prerequisites are.
    pub fn ready<'a>(&'a self, finished: &'a BTreeSet<Step>) -> impl Iterator<Item = Step> + 'a {
        let is_ready = |own: &&PlannedStep| {
            !finished.contains(&own.step) && own.after.iter().all(|step| finished.contains(step))
        };
        self.0.iter().filter(is_ready).map(|own| own.step)
    }

    /// Adds a step that needs all the others.
    pub fn then(&mut self, step: Step) {
        let is_last = |step: &Step| self.0.iter().all(|own| !own.after.contains(step));
        let after = self.iter().filter(is_last).collect();
        self.0.push(PlannedStep { step, after });
    }

    /// Adds `step` between `later` and its prerequisites. Does nothing if there is no `later`.
    pub fn put_before(&mut self, step: Step, later: Step) {
        if let Some(index) = self.index(later) {
            let after = std::mem::replace(&mut self.0[index].after, vec![step]);
            self.0.insert(index, PlannedStep { step, after });
        }
    }

    /// Adds `step` between `earlier` and the steps that need it. With no `earlier`, every step
    /// needs the new one.
    pub fn put_after(&mut self, step: Step, earlier: Option<Step>) {
        let index = earlier.and_then(|earlier| self.index(earlier));
        let after = Vec::from_iter(index.and(earlier));
        for own in &mut self.0 {
            if own.after.is_empty() && after.is_empty() {
                own.after.push(step);
            }
            let direct = own.after.iter_mut().filter(|direct| after.contains(direct));
            direct.for_each(|direct| *direct = step);
        }
        self.0.insert(
            index.map_or(0, |index| index + 1),
            PlannedStep { step, after },
        );
    }

    /// Adds `step` as a branch that needs `after`. It is listed behind `behind`.
    pub fn branch(&mut self, step: Step, after: Step, behind: Step) {
        let index = self
            .index(behind)
            .max(self.index(after))
            .map_or(0, |index| index + 1);
        self.0.insert(
            index,
            PlannedStep {
                step,
                after: vec![after],
            },
        );
    }

    /// Makes `step` need `earlier` too, if `earlier` is listed before it.
    pub fn require(&mut self, step: Step, earlier: Step) {
        if let Some((own, other)) = self.index(step).zip(self.index(earlier))
            && other < own
            && !self.0[own].after.contains(&earlier)
        {
            self.0[own].after.push(earlier);
        }
    }

    /// Lets `step` begin together with its prerequisite `other`.
    pub fn start_beside(&mut self, step: Step, other: Step) {
        if let Some((own, index)) = self.index(step).zip(self.index(other))
            && self.0[own].after.contains(&other)
        {
            self.0[own].after.retain(|direct| *direct != other);
            for earlier in self.0[index].after.clone() {
                self.require(step, earlier);
            }
        }
    }

    /// The steps that needed `step` then need its prerequisites.
    pub fn remove(&mut self, step: Step) {
        let Some(removed) = self.index(step).map(|index| self.0.remove(index)) else {
            return;
        };
        for own in self.0.iter_mut().filter(|own| own.after.contains(&step)) {
            own.after
                .retain(|direct| *direct != step && !removed.after.contains(direct));
            own.after.extend(&removed.after);
        }
    }
}

impl Extend<Step> for Steps {
    fn extend<I: IntoIterator<Item = Step>>(&mut self, steps: I) {
        steps.into_iter().for_each(|step| self.then(step));
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;

    fn planned(all: &[(Step, &[Step])]) -> Option<Steps> {
        let planned = |(step, after): &(Step, &[Step])| PlannedStep {
            step: *step,
            after: after.to_vec(),
        };
        Steps::checked(all.iter().map(planned).collect())
    }

    fn forked() -> Steps {
        let mut steps =
            planned(&[(Stage, &[]), (Fence, &[Stage]), (CreateHost, &[Stage])]).unwrap();
        steps.then(Install);
        steps
    }

    fn ready(steps: &Steps, finished: &[Step]) -> Vec<Step> {
        steps.ready(&finished.iter().copied().collect()).collect()
    }

    #[test]
    fn a_step_is_ready_once_all_its_prerequisites_are_finished() {
        let steps = forked();
        assert_eq!(ready(&steps, &[]), [Stage]);
        assert_eq!(ready(&steps, &[Stage]), [Fence, CreateHost]);
        assert_eq!(ready(&steps, &[Stage, CreateHost]), [Fence]);
        assert_eq!(ready(&steps, &[Stage, CreateHost, Fence]), [Install]);
        assert!(steps.needs(Install, Stage) && !steps.needs(CreateHost, Fence));
    }

    #[test]
    fn a_step_that_is_put_in_holds_back_every_branch() {
        for earlier in [Some(Stage), None] {
            let mut steps = forked();
            steps.put_after(BeforeHook, earlier);
            assert!(steps.needs(Fence, BeforeHook) && steps.needs(CreateHost, BeforeHook));
            steps.put_before(Relink, Install);
            assert_eq!(ready(&steps, &[Stage, BeforeHook, Fence]), [CreateHost]);
            assert_eq!(Steps::checked(steps.0.clone()).as_ref(), Some(&steps));
            steps.remove(Relink);
            steps.remove(BeforeHook);
            assert_eq!(steps, forked());
        }
    }

    #[test]
    fn steps_in_a_circle_or_listed_twice_are_refused() {
        assert_eq!(planned(&[(Stage, &[Fence]), (Fence, &[Stage])]), None);
        assert_eq!(planned(&[(Stage, &[]), (Stage, &[])]), None);
    }
}
