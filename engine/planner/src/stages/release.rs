//! Lets drafts run, once they have what they wait for.

use std::sync::Arc;

use fulmen_common::{Error, Result};
use fulmen_plan::{Node, Plan};

use super::cut::Cutter;
use super::{Stage, StageInput};

impl Cutter {
    /// Lists each draft whose sources and runtime filters are there. If nothing would run then, because filters wait
    /// for each other, one draft goes without those that are missing.
    pub(super) fn release(&mut self) -> Result<()> {
        let mut patient = None;
        for index in 0..self.drafts.len() {
            let draft = &self.drafts[index];
            let has_run = |source: &usize| self.drafts[*source].sizes.is_some();
            if draft.place.is_some() || !self.sources(&draft.stage.plan).iter().all(has_run) {
                continue;
            }
            if self.waits_for_filters(&draft.stage.plan) {
                patient.get_or_insert(index);
            } else {
                self.list(index)?;
            }
        }
        let is_idle = self.drafts.iter().all(|draft| draft.place.is_none() || draft.sizes.is_some());
        patient.filter(|_| is_idle).map_or(Ok(()), |index| self.list(index))
    }

    /// Makes the draft a stage, with a list of inputs of its own.
    fn list(&mut self, draft: usize) -> Result<()> {
        let plan = self.drafts[draft].stage.plan.take();
        let mut stage = Stage { plan, ..self.drafts[draft].stage.clone() };
        self.hand_over_filters(&mut stage)?;
        let mut renumber = |plan: &mut Plan| {
            if let Node::Input { index, .. } = &mut plan.node {
                let input = &self.inputs[std::mem::replace(index, stage.inputs.len())];
                let place = self.drafts[input.stage].place;
                let place = place.ok_or_else(|| Error::internal("A stage comes before one that it reads."))?;
                stage.inputs.push(StageInput { stage: place, ..input.clone() });
            }
            Ok(())
        };
        stage.plan.rewrite(&mut renumber)?;
        stage.filters.iter_mut().try_for_each(|(_, keys)| keys.rewrite(&mut renumber))?;
        self.drafts[draft].place = Some(self.stages.len());
        self.stages.push(Arc::new(stage));
        Ok(())
    }
}
