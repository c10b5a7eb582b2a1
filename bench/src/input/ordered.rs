//! Flags whose order matters across different flags, which clap's derive cannot express.

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command};

/// An enum with one variant for each flag of a group.
pub(crate) trait FlagGroup: Copy {
    fn list_flags() -> Vec<(Self, Arg)>;
}

/// Each use of a group's flags with its value, in the order of the command line.
pub(crate) struct OrderedFlags<G>(pub(crate) Vec<(G, OsString)>);

impl<G: FlagGroup> clap::Args for OrderedFlags<G> {
    fn augment_args(command: Command) -> Command {
        command.args(G::list_flags().into_iter().map(|(_, flag)| {
            flag.action(ArgAction::Append).value_parser(clap::value_parser!(OsString))
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<G: FlagGroup> clap::FromArgMatches for OrderedFlags<G> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut uses = Vec::new();
        for (variant, flag) in G::list_flags() {
            let id = flag.get_id().as_str();
            let values = matches.get_many::<OsString>(id).into_iter().flatten();
            let indices = matches.indices_of(id).into_iter().flatten();
            uses.extend(indices.zip(values.map(|value| (variant, value.clone()))));
        }
        uses.sort_by_key(|&(index, _)| index);
        Ok(Self(uses.into_iter().map(|(_, flag_use)| flag_use).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
