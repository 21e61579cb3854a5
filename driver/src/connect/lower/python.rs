//! Python functions, and the relations that they make.

use fulmen_analyzer::embed_python;
use fulmen_ast as ast;
use fulmen_common::Result;
use fulmen_plan::python::{PythonFunction, python_form};

use super::Lowering;
use crate::connect::conditions::{no_jvm_functions, required};
use crate::connect::proto;
use crate::connect::proto::common_inline_user_defined_function::Function;
use crate::connect::proto::common_inline_user_defined_table_function::Function as TableFunction;
use crate::connect::types::from_proto;

type Input<'a> = (Option<&'a proto::Relation>, &'a [proto::Expression]);

fn described(
    name: &str,
    eval_type: i32,
    pickled: &[u8],
    version: &str,
    result: Option<&proto::DataType>,
) -> Result<PythonFunction> {
    let ((shape, values, iterates), result) = (python_form(eval_type)?, result.map(from_proto).transpose()?);
    let (name, pickled, version) = (name.to_owned(), pickled.into(), version.to_owned());
    Ok(PythonFunction { name, shape, values, iterates, pickled, version, result, deterministic: true })
}

pub fn function(message: &proto::CommonInlineUserDefinedFunction) -> Result<PythonFunction> {
    let Function::PythonUdf(udf) = required(message.function.as_ref(), "function")? else {
        return Err(no_jvm_functions());
    };
    let result = required(udf.output_type.as_ref(), "function's type")?;
    let function = described(&message.function_name, udf.eval_type, &udf.command, &udf.python_ver, Some(result))?;
    Ok(PythonFunction { deterministic: message.deterministic, ..function })
}

pub fn table_function(message: &proto::CommonInlineUserDefinedTableFunction) -> Result<PythonFunction> {
    let TableFunction::PythonUdtf(udtf) = required(message.function.as_ref(), "function")?;
    described(&message.function_name, udtf.eval_type, &udtf.command, &udtf.python_ver, udtf.return_type.as_ref())
}

impl<'a> Lowering<'a> {
    pub(super) fn python_call(&self, call: &'a proto::CommonInlineUserDefinedFunction) -> Result<ast::Expr> {
        Ok(ast::Expr::python_call(embed_python(function(call)?), self.exprs(&call.arguments)?))
    }

    pub(super) fn python_table(
        &self,
        call: &'a proto::CommonInlineUserDefinedTableFunction,
    ) -> Result<ast::RelationKind> {
        let (function, arguments) = (embed_python(table_function(call)?), self.exprs(&call.arguments)?);
        Ok(ast::RelationKind::Python(ast::PythonRelation { function, inputs: Vec::new(), arguments }.into()))
    }

    /// Each input comes with the keys that group it.
    pub(super) fn python_map(
        &self,
        map: Option<&proto::CommonInlineUserDefinedFunction>,
        inputs: &[Input<'a>],
    ) -> Result<ast::RelationKind> {
        let function = embed_python(function(required(map, "function")?)?);
        let lower = |&(input, keys): &Input<'a>| Ok((self.relation(required(input, "input")?)?, self.exprs(keys)?));
        let inputs = inputs.iter().map(lower).collect::<Result<_>>()?;
        Ok(ast::RelationKind::Python(ast::PythonRelation { function, inputs, arguments: Vec::new() }.into()))
    }
}
