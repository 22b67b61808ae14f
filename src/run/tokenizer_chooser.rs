//! Chooses the tokenizer of a run: the spec's, or else the model's own, the server's route, or `approximate`.

use std::sync::Arc;

use super::{
    launcher::Launcher,
    model_tokenizer::{HubPatience, open_model_tokenizer},
    opened_target::{OpenedTarget, ProbedServer},
    runtime::new_runtime,
};
use crate::{
    analysis::Baseline,
    engine::Model,
    error::{Error, ErrorKind, Result},
    progress::Progress,
    spec::{Endpoint, ModelChoice, Spec, TargetSpec, TokenizerChoice, TokenizerSource},
    target::{Calibration, TokenizeClient},
    text::{Tokenizer, escape_for_terminal},
};

/// What the population is made for, which decides whether a server is contacted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Run,
    /// The server is contacted only if nothing else can count.
    Freeze,
    /// The server is never contacted.
    DryRun,
}

pub(super) struct ChosenTokenizer {
    pub tokenizer: Arc<Tokenizer>,
    /// How the server counts, if the tokenizer is `approximate`.
    pub calibration: Option<Calibration>,
    /// The tokenizer only stands in for one that needs the server, so the run's prompts will be other ones.
    pub is_stand_in: bool,
}

impl ChosenTokenizer {
    fn exact(tokenizer: impl Into<Arc<Tokenizer>>) -> Self {
        Self { tokenizer: tokenizer.into(), calibration: None, is_stand_in: false }
    }

    fn stand_in(name: &str) -> Self {
        let mut tokenizer = Tokenizer::approximate(1.0);
        tokenizer.name = name.into();
        Self { is_stand_in: true, ..Self::exact(tokenizer) }
    }
}

pub(super) struct TokenizerChooser<'a> {
    spec: &'a Spec,
    baseline: Option<&'a Baseline>,
    purpose: Purpose,
    launcher: &'a mut Launcher,
    progress: &'a dyn Progress,
    /// What had to be opened of the first variant's target so far.
    pub opened: OpenedTarget,
}

impl<'a> TokenizerChooser<'a> {
    pub fn new(
        spec: &'a Spec,
        baseline: Option<&'a Baseline>,
        purpose: Purpose,
        launcher: &'a mut Launcher,
        progress: &'a dyn Progress,
    ) -> Self {
        Self { spec, baseline, purpose, launcher, progress, opened: OpenedTarget::Nothing }
    }

    /// Chooses the one tokenizer that serves all variants. A server is contacted only if the choice depends on it, so
    /// that bad input is otherwise refused before a server hears anything.
    pub fn choose(&mut self) -> Result<ChosenTokenizer> {
        let settings = self.spec.settings();
        let mut model_tokenizer = None;
        if let TargetSpec::Embedded(engine) = &settings.target {
            let model = Model::open(engine, self.progress)?;
            model_tokenizer = Some(model.frontend.tokenizer.clone());
            self.opened = OpenedTarget::Model(Box::new(model));
        }
        match (&settings.tokenizer, model_tokenizer) {
            (Some(choice), _) => self.open_named(choice),
            (None, Some(tokenizer)) => Ok(ChosenTokenizer::exact(tokenizer)),
            (None, None) => self.choose_default().map_err(|error| self.spec.variants[0].add_name_to_error(error)),
        }
    }

    fn open_named(&mut self, choice: &TokenizerChoice) -> Result<ChosenTokenizer> {
        let TokenizerSource { path, expected_sha256 } = choice.source();
        if !choice.needs_server() {
            let opened = Tokenizer::open(path, expected_sha256, self.progress);
            return opened.map(ChosenTokenizer::exact).map_err(|error| error.at("tokenizer"));
        }
        if self.purpose == Purpose::DryRun {
            return Ok(ChosenTokenizer::stand_in(path));
        }
        let variant = &self.spec.variants[0];
        self.server().map_err(|error| variant.add_name_to_error(error))?;
        let chosen = if path == Tokenizer::SERVER {
            let fix = "set `tokenizer` to the model's hub id, tokenizer.json or .gguf file, or to `approximate`";
            self.connect_to_route().map_err(|error| error.fix(fix))
        } else {
            self.calibrate()
        };
        chosen.map_err(|error| error.at(format!("`tokenizer: {path}`")))
    }

    fn choose_default(&mut self) -> Result<ChosenTokenizer> {
        let may_use_server = self.obstacle_to_server().is_none();
        let baseline_tokenizer = self.baseline.map(|baseline| baseline.summary.population.tokenizer.as_str());
        if baseline_tokenizer == Some(Tokenizer::SERVER) && may_use_server {
            self.progress.notice("lengths are counted by the server's tokenize route, as the baseline's were");
            return self.open_named(&TokenizerChoice::Named(Tokenizer::SERVER.into()));
        }
        if baseline_tokenizer == Some(Tokenizer::APPROXIMATE) {
            return Err(Error::input(
                "the baseline's lengths are approximate, which a run with a baseline never assumes",
            )
            .fix("set `tokenizer: approximate`, or make the baseline again with the model's tokenizer"));
        }

        // Any other tokenizer would make other prompts than the baseline's.
        let may_fall_back = may_use_server && self.baseline.is_none();
        let patience = if may_fall_back { HubPatience::GiveUpQuickly } else { HubPatience::Retry };
        let model = self.model_name()?;
        let model_error = match open_model_tokenizer(model.as_deref(), patience, self.progress) {
            Ok(tokenizer) => return Ok(ChosenTokenizer::exact(tokenizer)),
            Err(error) => error,
        };
        if let Some(obstacle) = self.obstacle_to_server() {
            return Err(model_error.at(obstacle));
        }
        if let Some(name) = baseline_tokenizer {
            let name = escape_for_terminal(name);
            return Err(model_error.fix(format!("set `tokenizer` to the baseline's, which is `{name}`")));
        }
        self.fall_back(model_error)
    }

    /// Chooses between the server's route and `approximate`, and tells the user why.
    fn fall_back(&mut self, model_error: Error) -> Result<ChosenTokenizer> {
        // The hub may answer next time, and the same spec would then have other prompts.
        let may_be_transient = model_error.kind() == ErrorKind::Unavailable;
        let (model_cause, _) = model_error.into_parts();
        let progress = self.progress;
        let report = |text: String| {
            match may_be_transient {
            true => progress.warning(&format!("{text}; the prompts differ from those that the hub's tokenizer gives, so name a `tokenizer` to keep them the same")),
            false => progress.notice(&text),
        }
        };
        if self.purpose == Purpose::DryRun {
            if self.named_model().is_some() {
                report(format!("{model_cause}, so the run would ask the server"));
            }
            return Ok(ChosenTokenizer::stand_in("chosen once the server is asked"));
        }

        self.server()?;
        let route_cause = match self.connect_to_route() {
            Ok(chosen) => {
                report(format!("{model_cause}, so lengths are counted by the server's tokenize route"));
                return Ok(chosen);
            }
            Err(error) => error.into_parts().0,
        };
        let causes = format!("{model_cause}, and {route_cause}");
        // A run that an `output_match` gate was taken from is the making of its baseline.
        if !self.spec.settings().gates.is_empty() || self.spec.compares_outputs {
            return Err(Error::input(format!("{causes}; a run with gates never falls back to approximate lengths")).fix(
                "set `tokenizer` to the model's hub id, tokenizer.json or .gguf file, or accept them with `tokenizer: approximate`",
            ));
        }
        report(format!("{causes}, so lengths are approximate"));
        self.calibrate()
    }

    /// Returns why some variant needs a tokenizer on this machine, if one does.
    fn obstacle_to_server(&self) -> Option<String> {
        let mut variants = self.spec.variants.iter().map(|variant| &variant.settings);
        variants.find_map(|settings| {
            TokenizerChoice::obstacle_to_server(&settings.target, &settings.source, settings.prompt)
        })
    }

    fn http_endpoint(&self) -> Option<&'a Endpoint> {
        self.spec.settings().target.http_endpoint()
    }

    fn named_model(&self) -> Option<&'a str> {
        self.spec.settings().target.endpoint()?.model.as_ref().map(ModelChoice::first_name)
    }

    /// Returns the model's name as the server has it, or as the spec has it where the server is not to be asked.
    fn model_name(&mut self) -> Result<Option<String>> {
        let asks_server = match self.purpose {
            Purpose::Run => true,
            Purpose::Freeze => self.named_model().is_none(),
            Purpose::DryRun => false,
        };
        let name = if asks_server && self.http_endpoint().is_some() {
            self.server()?.server.model()
        } else {
            self.named_model()
        };
        Ok(name.map(String::from))
    }

    /// Returns the first variant's server, which is probed when it is first needed.
    fn server(&mut self) -> Result<&ProbedServer> {
        if let (OpenedTarget::Nothing, Some(endpoint)) = (&self.opened, self.http_endpoint()) {
            let probed = ProbedServer::probe(&self.spec.variants[0], endpoint, self.launcher, self.progress)?;
            self.opened = OpenedTarget::Server(Box::new(probed));
        }
        match &self.opened {
            OpenedTarget::Server(probed) => Ok(probed),
            _ => unreachable!("the spec's checks let only an HTTP target count tokens"),
        }
    }

    fn connect_to_route(&mut self) -> Result<ChosenTokenizer> {
        let client = TokenizeClient::connect(&self.server()?.server, new_runtime(1)?)?;
        Ok(ChosenTokenizer::exact(Tokenizer::server(Arc::new(client))))
    }

    fn calibrate(&mut self) -> Result<ChosenTokenizer> {
        let settings = self.spec.settings();
        let ProbedServer { server, runtime } = self.server()?;
        let calibration = runtime.block_on(Calibration::measure(server, settings))?;
        let tokenizer = Arc::new(Tokenizer::approximate(calibration.tokens_per_word));
        Ok(ChosenTokenizer { tokenizer, calibration: Some(calibration), is_stand_in: false })
    }
}
