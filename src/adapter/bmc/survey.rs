//! Identifies the servers behind many BMCs at once.

use futures::stream::{self, StreamExt};
use itertools::Itertools;

use super::Bmc;
use super::error::BmcError;
use crate::model::{BmcAddress, Login, System, Trust};

pub struct Question<'a> {
    pub address: &'a BmcAddress,
    pub login: &'a Login,
    pub trust: Trust,
}

pub type Answer = Result<Vec<System>, BmcError>;

/// Questions to one BMC take turns and share a client. So the sleds of an enclosure keep to
/// its request limit together, and a login that it has refused is not tried for each.
async fn in_turn(questions: Vec<(usize, &Question<'_>)>) -> Vec<(usize, Answer)> {
    let mut clients: Vec<(&Question, Bmc)> = Vec::new();
    let mut answers = Vec::new();
    for (index, question) in questions {
        let Question {
            address,
            login,
            trust,
        } = question;
        let fits = |(earlier, _): &&(&Question, Bmc)| {
            let same_way = address.is_redfish()
                && earlier.address.is_redfish()
                && earlier.address.is_cleartext() == address.is_cleartext();
            same_way && earlier.login == *login && earlier.trust == *trust
        };
        let bmc = match clients.iter().find(fits) {
            Some((_, bmc)) => Ok(bmc.at(address.system_path())),
            None => Bmc::new(address, (*login).clone(), trust)
                .inspect(|bmc| clients.push((question, bmc.clone()))),
        };
        answers.push((index, async { bmc?.identify().await }.await));
    }
    answers
}

/// The answers in the order of the questions, from up to `parallel` BMCs at a time.
pub async fn survey(questions: &[Question<'_>], parallel: usize) -> Vec<Answer> {
    let numbered = questions.iter().enumerate();
    let by_bmc = numbered.into_group_map_by(|(_, question)| question.address.endpoint());
    let groups = stream::iter(by_bmc.into_values()).map(in_turn);
    let mut answers = groups.buffer_unordered(parallel).concat().await;
    answers.sort_by_key(|(index, _)| *index);
    answers.into_iter().map(|(_, answer)| answer).collect()
}
