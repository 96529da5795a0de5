#pragma once

#include <string>
#include <vector>

namespace test {

inline const std::string tide_arguments = R"({"port": "B\"é", "days": 2})";

/// The signs by which a template shows its format, and a call of `tide` as that model writes it.
struct Dialect {
  std::string signs, call;
};

// These follow the publishers' templates and their descriptions of the formats.
inline const std::vector<Dialect> dialects{
    {"", "<tool_call>\n{\"name\": \"tide\", \"arguments\": " + tide_arguments + "}\n</tool_call>"},
    {"<function= <parameter=",
     "<tool_call>\n<function=tide>\n<parameter=port>\nB\"é\n</parameter>\n<parameter=days>\n2\n</parameter>\n"
     "</function>\n</tool_call>"},
    {"<arg_key>",
     "<tool_call>tide<arg_key>port</arg_key><arg_value>B\"é</arg_value><arg_key>days</arg_key><arg_value>2</arg_value>"
     "</tool_call>"},
    {"<｜tool▁sep｜>", "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>tide<｜tool▁sep｜>" + tide_arguments +
                           "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
    {"<｜tool▁sep｜> ```json", "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>tide\n```json\n" +
                                   tide_arguments + "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
    {"｜DSML｜ function_calls>",
     "<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"tide\">\n<｜DSML｜parameter name=\"port\" string=\"true\">B\"é"
     "</｜DSML｜parameter>\n<｜DSML｜parameter name=\"days\" "
     "string=\"false\">2</｜DSML｜parameter>\n</｜DSML｜invoke>\n"
     "</｜DSML｜function_calls>"},
    {"<minimax:tool_call>",
     "<minimax:tool_call>\n<invoke name=\"tide\">\n<parameter name=\"port\">B\"é</parameter>\n"
     "<parameter name=\"days\">2</parameter>\n</invoke>\n</minimax:tool_call>"},
    {"[TOOL_CALLS]", R"([TOOL_CALLS][{"name": "tide", "arguments": )" + tide_arguments + R"(, "id": "a1b2c3d4e"}])"},
    {"[TOOL_CALLS] [ARGS]", "[TOOL_CALLS]tide[ARGS]" + tide_arguments},
    {"[TOOL_CALLS] [CALL_ID]", "[TOOL_CALLS]tide[CALL_ID]a1b2c3d4e[ARGS]" + tide_arguments},
    {R"(<|start_header_id|> "parameters")", R"({"name": "tide", "parameters": )" + tide_arguments + "}"},
    {R"(<|header_start|> "parameters")", R"({"name": "tide", "parameters": )" + tide_arguments + "}"},
    {"<|header_start|>", R"([tide(port="B\"é", days=2)])"},
    {"<|tool|> <|/tool|>", R"(<|tool_call|>[{"name": "tide", "arguments": )" + tide_arguments + "}]<|/tool_call|>"},
    {"<|tool_call>", "<|tool_call>call:tide{days:2,port:<|\"|>B\"é<|\"|>}<tool_call|>"},
    {"<start_function_call>", "<start_function_call>call:tide{days:2,port:<escape>B\"é<escape>}<end_function_call>"},
    {"<|tool_calls_section_begin|>",
     "<|tool_calls_section_begin|><|tool_call_begin|>functions.tide:0<|tool_call_argument_begin|>" + tide_arguments +
         "<|tool_call_end|><|tool_calls_section_end|>"},
    {"<|tool_call_start|>", "<|tool_call_start|>[tide(port='B\"é', days=2)]<|tool_call_end|>"},
    {"<TOOLCALL>", R"(<TOOLCALL>[{"name": "tide", "arguments": )" + tide_arguments + "}]</TOOLCALL>"},
    {"<function_calls>", R"(<function_calls>tide(port="B\"é", days=2)</function_calls>)"},
    {"<|channel|> <|message|>",
     "<|channel|>commentary to=functions.tide <|constrain|>json<|message|>" + tide_arguments},
    {"<|channel|> <|message|>", " to=functions.tide<|channel|>commentary json<|message|>" + tide_arguments},
    {"<atem:invoke",
     " to=tide<|message|><atem:function_calls>\n<atem:invoke name=\"tide\">\n<atem:parameter name=\"port\">B\"é"
     "</atem:parameter>\n<atem:parameter name=\"days\">2</atem:parameter>\n</atem:invoke>\n</atem:function_calls>"}};

}  // namespace test
